//! Logins after SaslHandshake v0, whose tokens have a length and no header.

use std::io::Write;
use std::net::TcpStream;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tidegate_compat::PATIENCE;
use tidegate_protocol::frame::{decode_response, encode_request};
use tidegate_protocol::messages::{DescribeUserScramCredentialsRequest, SaslHandshakeRequest};
use tidegate_protocol::scram::{ScramMechanism, attribute};
use tidegate_protocol::{ErrorCode, Request};

use super::*;
use crate::kafka::sockets::reply;

fn call<R: Request>(socket: &mut TcpStream, request: &R) -> R::Response {
    let mut frame = Vec::new();
    encode_request(&mut frame, request, 0, 1, &"old".into());
    socket.write_all(&frame).unwrap();
    decode_response::<R>(&reply(socket).unwrap().into(), 0).unwrap().1
}

fn shake_hands(port: &Port, mechanism: &str) -> TcpStream {
    let mut socket = TcpStream::connect(port.to_string()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let greeting = call(&mut socket, &SaslHandshakeRequest { mechanism: mechanism.into() });
    assert_eq!(greeting.error_code, ErrorCode::NONE);
    socket
}

/// `None` if the broker closes the connection, which is its only way to refuse here.
fn exchange(socket: &mut TcpStream, token: &str) -> Option<String> {
    socket.write_all(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat()).unwrap();
    reply(socket).map(|answer| String::from_utf8(answer).unwrap())
}

fn plain(port: &Port, user: &str, password: &str) -> Option<TcpStream> {
    let mut socket = shake_hands(port, "PLAIN");
    assert_eq!(exchange(&mut socket, &format!("\0{user}\0{password}"))?, "");
    Some(socket)
}

fn scram(port: &Port, user: &str, password: &str) -> Option<TcpStream> {
    let mechanism = ScramMechanism::Sha256;
    let (mut socket, first) = (shake_hands(port, mechanism.name()), format!("n={user},r=nonce"));
    let challenge = exchange(&mut socket, &format!("n,,{first}")).unwrap();
    let [nonce, salt, iterations] = ['r', 's', 'i'].map(|it| attribute(&challenge, it).unwrap());
    let salt = STANDARD.decode(salt).unwrap();
    let salted = mechanism.salt_password(password, &salt, iterations.parse().unwrap());
    let last = format!("c={},r={nonce}", STANDARD.encode("n,,"));
    let proof = mechanism.client_proof(&salted, &format!("{first},{challenge},{last}"));
    let verdict = exchange(&mut socket, &format!("{last},p={}", STANDARD.encode(proof)))?;
    assert!(verdict.starts_with("v="), "{verdict}");
    Some(socket)
}

#[test]
fn bare_tokens_log_in_as_their_user_and_a_wrong_password_is_hung_up_on() {
    let (_broker, port) = with_login_port();
    let outcomes = [("root", ErrorCode::NONE), ("nobody", ErrorCode::CLUSTER_AUTHORIZATION_FAILED)];
    for log_in in [plain, scram] {
        for (user, expected) in outcomes {
            let mut socket = log_in(&port, user, "secret").unwrap();
            let users = call(&mut socket, &DescribeUserScramCredentialsRequest::default());
            assert_eq!(users.error_code, expected);
        }
        assert!(log_in(&port, "root", "wrong").is_none());
    }
}
