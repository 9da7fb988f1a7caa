//! The web console, in a browser and through the calls that its pages make.

mod browser;
mod guards;
mod records;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::{Value, json};
use tidegate_compat::{Broker, PATIENCE};

/// Gives a broker that has not started the compiled code of `where`, `require` and `mask`. A debug
/// build takes many seconds for each, so that is done once, and kept between runs.
pub fn add_compiled_rules(broker: &Broker) {
    let cache_of = |broker: &Broker| broker.data_dir().join("plugins/cache");
    static KEPT: OnceLock<PathBuf> = OnceLock::new();
    let kept = KEPT.get_or_init(|| {
        let (kept, mut compiler) =
            (Path::new(env!("CARGO_TARGET_TMPDIR")).join("rules"), Broker::new(&[]));
        copy_files(&kept, &cache_of(&compiler));
        compiler.restart();
        for line in [
            "topic create orders",
            "view create shown --topic orders --where true --mask card",
            "plugin attach require --topic orders --param expr=true",
        ] {
            // It may take longer than the harness waits.
            assert!(compiler.cli_command(line).output().unwrap().status.success(), "{line}");
        }
        copy_files(&cache_of(&compiler), &kept);
        kept
    });
    copy_files(kept, &cache_of(broker));
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).into_iter().flatten().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

/// Like [`Broker::start`], with [`add_compiled_rules`].
pub fn start_with_rules(settings: &[&str]) -> Broker {
    let mut broker = Broker::new(settings);
    add_compiled_rules(&broker);
    broker.restart();
    broker
}

/// Gives the status, the head and the body of the reply. Each header ends with CRLF.
fn http(broker: &Broker, line: &str, headers: &str, body: &str) -> (u16, String, String) {
    let mut socket = TcpStream::connect(broker.admin.to_string()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let request =
        format!("{line} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), head.into(), body.into())
}

/// Makes calls as a page of the console does.
pub struct Page<'a> {
    broker: &'a Broker,
    headers: String,
}

impl<'a> Page<'a> {
    pub fn open(broker: &'a Broker) -> Self {
        Self { broker, headers: format!("Host: {0}\r\nOrigin: http://{0}\r\n", broker.admin) }
    }

    /// Every user's password is "secret".
    fn log_in(broker: &'a Broker, user: &str) -> Self {
        let Self { headers, .. } = Self::open(broker);
        let login = json!({"user": user, "password": "secret"}).to_string();
        let (_, head, body) = http(broker, "POST /console/api/session/password", &headers, &login);
        let cookie = head.lines().find_map(|it| it.strip_prefix("set-cookie: ")).unwrap();
        assert!(cookie.contains("HttpOnly; SameSite=Strict"), "{cookie}");
        let reply: Value = serde_json::from_str(&body).unwrap();
        let (cookie, proof) = (cookie.split(';').next().unwrap(), reply["proof"].as_str().unwrap());
        Self {
            broker,
            headers: format!("{headers}Cookie: {cookie}\r\nX-Tidegate-Proof: {proof}\r\n"),
        }
    }

    /// The error is the status and the message.
    fn try_call(&self, name: &str, request: &Value) -> Result<Value, String> {
        let line = format!("POST /console/api/{name}");
        match http(self.broker, &line, &self.headers, &request.to_string()) {
            (200, _, body) => Ok(serde_json::from_str(&body).unwrap()),
            (status, _, body) => Err(format!("{status} {body}")),
        }
    }

    #[track_caller]
    pub fn call(&self, name: &str, request: &Value) -> Value {
        self.try_call(name, request).unwrap()
    }

    #[track_caller]
    fn refuses(&self, name: &str, request: &Value, expected: &str) {
        let refusal = self.try_call(name, request).unwrap_err();
        assert!(refusal.contains(expected), "{name}: {refusal}");
    }

    /// Takes steps until nothing is left. Gives the records, and how many steps it took.
    #[track_caller]
    fn read(&self, mut request: Value) -> (Vec<Value>, usize) {
        let mut records = Vec::new();
        for steps in 1..1000 {
            let mut step = self.call("RecordService/ReadRecords", &request);
            assert_eq!(step["failures"], json!([]));
            records.append(step["records"].as_array_mut().unwrap());
            if step["ranges"] == json!([]) {
                return (records, steps);
            }
            request["ranges"] = step["ranges"].take();
        }
        panic!("the reading does not end: {request}");
    }

    #[track_caller]
    fn values(&self, request: Value) -> Vec<String> {
        let value = |it: &Value| it["value"]["text"].as_str().unwrap().to_owned();
        self.read(request).0.iter().map(value).collect()
    }
}
