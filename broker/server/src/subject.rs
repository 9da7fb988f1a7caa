//! Writes a certificate's subject as Java's `X500Principal.getName()` does, so that ACLs made for
//! Kafka name the same clients here.

use std::io;

use x509_parser::asn1_rs::{Any, Tag, ToDer};
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

/// The attribute keywords of RFC 2253. Any other type is written as its OID, with its value in hex.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(crate) fn rfc2253(name: &X509Name) -> io::Result<String> {
    let mut parts = Vec::new();
    for part in name.iter_rdn() {
        parts.push(part.iter().map(attribute).collect::<io::Result<Vec<_>>>()?.join("+"));
    }
    parts.reverse();
    Ok(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue) -> io::Result<String> {
    let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    if let Some((keyword, text)) = keyword.zip(text(value)) {
        return Ok(format!("{keyword}={}", escape(&text)));
    }
    let encoded = value.to_der_vec().map_err(io::Error::other)?;
    let hex: String = encoded.iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(format!("{}=#{hex}", keyword.unwrap_or(&oid)))
}

/// Malformed text gives `None` too. Java repairs it, which can give two subjects one name.
fn text(value: &Any) -> Option<String> {
    match value.tag() {
        Tag::Utf8String => String::from_utf8(value.data.into()).ok(),
        Tag::PrintableString | Tag::T61String | Tag::Ia5String | Tag::GeneralString => {
            Some(value.data.iter().copied().map(char::from).collect())
        }
        Tag::BmpString => {
            let units = value.data.chunks(2).map(|it| it.try_into().ok().map(u16::from_be_bytes));
            String::from_utf16(&units.collect::<Option<Vec<_>>>()?).ok()
        }
        _ => None,
    }
}

fn escape(text: &str) -> String {
    const BLANKS: [char; 2] = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(BLANKS).len()..text.trim_end_matches(BLANKS).len();
    let spell = |(place, c): (usize, char)| match c {
        '\0' => r"\00".into(),
        _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&place) => format!("\\{c}"),
        _ => c.to_string(),
    };
    text.char_indices().map(spell).collect()
}

/// Each case is a name in DER, and what Java 25 prints for it.
#[test]
fn subjects_are_named_as_java_names_them() {
    use x509_parser::asn1_rs::FromDer;
    let cases = [
        (
            "3049310b3009060355040613024445310a30080603550408130165310a30080603550407130164310a3008060355040a130163310a3008060355040b130162310a30080603550403130161",
            "CN=a,OU=b,O=c,L=d,ST=e,C=DE",
        ),
        (
            "3022310a300806035504051301373114301206092a864886f70d01090116056140622e63",
            "1.2.840.113549.1.9.1=#16056140622e63,2.5.4.5=#130137",
        ),
        (
            "303931133011060a0992268993f22c64011916036f7267310d300b060355040913044d61696e31133011060a0992268993f22c6401011303616e6e",
            "UID=ann,STREET=Main,DC=org",
        ),
        (
            "3022310a3008060355040a1301633114300806035504031301613008060355040b130162",
            "CN=a+OU=b,O=c",
        ),
        (
            "301c311a301806035504030c1120612c623d6323642b3b223c3e5c206520",
            r#"CN=\ a\,b\=c\#d\+\;\"\<\>\\ e\ "#,
        ),
        (
            "3028310b3009060355040b0c02c3a9310a3008060355040a1401e9310d300b06035504031e0400e90061",
            "CN=éa,O=é,OU=é",
        ),
        ("3019310a3008060355040a020107310b300906035504030c026100", r"CN=a\00,O=#020107"),
        ("3000", ""),
    ];
    for (hex, expected) in cases {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let der: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
        assert_eq!(rfc2253(&X509Name::from_der(&der).unwrap().1).unwrap(), expected);
    }
}
