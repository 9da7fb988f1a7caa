//! Splits an expression into tokens.

use crate::fault::Mistake;
use crate::value::Val;

#[derive(Clone)]
pub enum Token<'a> {
    Name(&'a str),
    /// A field's name in backquotes.
    Quoted(&'a str),
    Symbol(&'static str),
    /// Apart from other literals, because the least integer has no positive.
    Integer(u64),
    Literal(Val<'static>),
    End,
}

const SYMBOLS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "!", "+", "-", "*", "/", "%", "?", ":", ".", ",",
    "(", ")", "[", "]", "{", "}",
];

/// Each token with its offset. The last is `End`.
pub fn tokens(text: &str) -> Result<Vec<(usize, Token<'_>)>, Mistake> {
    let (mut all, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_start();
        let at = text.len() - rest.len();
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else if rest.is_empty() {
            all.push((at, Token::End));
            return Ok(all);
        } else {
            all.push((at, token(&mut rest).map_err(|reason| Mistake::new(at, reason))?));
        }
    }
}

fn take<'a>(rest: &mut &'a str, wanted: impl Fn(u8) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.bytes().take_while(|it| wanted(*it)).count());
    *rest = after;
    taken
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

fn token<'a>(rest: &mut &'a str) -> Result<Token<'a>, &'static str> {
    if let [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] = rest.as_bytes() {
        return number(rest).ok_or("the number is malformed or out of range");
    }
    let name = take(rest, |it| it.is_ascii_alphanumeric() || it == b'_');
    let prefix = name.to_ascii_lowercase();
    if rest.starts_with(['"', '\'']) && ["", "r", "b", "br", "rb"].contains(&&*prefix) {
        return string(rest, &prefix).map(Token::Literal);
    }
    match name {
        "" => {}
        "true" | "false" => return Ok(Token::Literal(Val::Bool(name == "true"))),
        "null" => return Ok(Token::Literal(Val::Null)),
        "in" => return Ok(Token::Symbol("in")),
        name => return Ok(Token::Name(name)),
    }
    if skip(rest, "`") {
        let (name, after) = rest.split_once('`').ok_or("the backquote is not closed")?;
        *rest = after;
        return Ok(Token::Quoted(name));
    }
    SYMBOLS.into_iter().find(|symbol| skip(rest, symbol)).map(Token::Symbol).ok_or_else(|| {
        match rest.as_bytes()[0] {
            b'=' => "write `==` to compare",
            b'&' => "write `&&` for and",
            b'|' => "write `||` for or",
            _ => "this character has no meaning here",
        }
    })
}

fn number<'a>(rest: &mut &str) -> Option<Token<'a>> {
    let (start, is_digit) = (*rest, |it: u8| it.is_ascii_digit());
    let integer = if skip(rest, "0x") || skip(rest, "0X") {
        u64::from_str_radix(take(rest, |it| it.is_ascii_hexdigit()), 16)
    } else {
        let whole = take(rest, is_digit);
        if let [b'.', b'0'..=b'9', ..] = rest.as_bytes() {
            skip(rest, ".");
            take(rest, is_digit);
        }
        if skip(rest, "e") || skip(rest, "E") {
            take(rest, |it| it == b'+' || it == b'-');
            take(rest, is_digit);
        }
        let text = &start[..start.len() - rest.len()];
        if text != whole {
            return text
                .parse()
                .ok()
                .filter(|it: &f64| it.is_finite())
                .map(|it| Token::Literal(Val::Double(it)));
        }
        whole.parse()
    };
    let is_unsigned = skip(rest, "u") || skip(rest, "U");
    integer
        .ok()
        .map(|it| if is_unsigned { Token::Literal(Val::Uint(it)) } else { Token::Integer(it) })
}

fn string(rest: &mut &str, prefix: &str) -> Result<Val<'static>, &'static str> {
    let (is_raw, is_bytes, mut content) = (prefix.contains('r'), prefix.contains('b'), Vec::new());
    let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|it| skip(rest, it)).unwrap_or("\"");
    while !skip(rest, quote) {
        let mut next = rest
            .chars()
            .next()
            .filter(|c| quote.len() == 3 || !matches!(c, '\n' | '\r'))
            .ok_or("the string is not closed")?;
        *rest = &rest[next.len_utf8()..];
        if next == '\\' && !is_raw {
            let is_unicode = rest.starts_with(['u', 'U']);
            next = escape(rest)
                .filter(|_| !(is_bytes && is_unicode))
                .ok_or(r"the string has an unknown escape; write r'\d' for a pattern")?;
            if is_bytes {
                content.push(next as u8);
                continue;
            }
        }
        content.extend(next.encode_utf8(&mut [0; 4]).as_bytes());
    }
    Ok(match String::from_utf8(content) {
        Ok(text) if !is_bytes => Val::String(text.into()),
        other => Val::Bytes(other.map_or_else(|it| it.into_bytes(), String::into_bytes).into()),
    })
}

fn escape(rest: &mut &str) -> Option<char> {
    let letter = rest.chars().next()?;
    let (start, end, radix) = match letter {
        'x' | 'X' => (1, 3, 16),
        'u' => (1, 5, 16),
        'U' => (1, 9, 16),
        '0'..='3' => (0, 3, 8),
        _ => {
            let meant = b"\x07\x08\x0c\n\r\t\x0b\\?\"'`"["abfnrtv\\?\"'`".find(letter)?];
            *rest = &rest[1..];
            return Some(meant.into());
        }
    };
    let code =
        u32::from_str_radix(rest.get(start..end).filter(|it| !it.starts_with('+'))?, radix).ok()?;
    *rest = &rest[end..];
    char::from_u32(code)
}
