//! CEL, against the `cel` crate.

use tidegate_sdk::fields::test_registry::add_json_schema;

use super::*;

#[derive(Clone, Copy)]
enum Type {
    Bool,
    Int,
    Uint,
    Double,
    Text,
    List,
    Time,
}

/// Each `$` and its letter stands for an expression of that type. Those without come first.
fn templates(of: Type) -> &'static [&'static str] {
    match of {
        Type::Bool => &[
            "true",
            "has(value.n)",
            "has(value.none)",
            "$i < $i",
            "$i == $i",
            "$u >= $u",
            "$d <= $d",
            "$s > $s",
            "$s != $s",
            "$l == $l",
            "$t < $t",
            "$i in $l",
            "$b && $b",
            "$b || $b",
            "($b || $b && $b)",
            "!($b)",
            "$s.contains($s)",
            "$s.startsWith($s)",
            "$s.endsWith($s)",
            "$s.matches('^a+[b-c]')",
            "$l.all(x, x > $i)",
            "$l.exists(x, 6 / x == $i)",
            "$l.exists_one(x, x < $i)",
            "$l.all(x, $l.exists(y, y + 1 > x * $i))",
            "$s in {'a': 1, 'ab': 2}",
        ],
        Type::Int => &[
            "value.n",
            "-3",
            "0",
            "0x10",
            "9223372036854775807",
            "($i + $i * $i)",
            "($i - $i - $i)",
            "($i / $i)",
            "($i % $i)",
            "-($i)",
            "size($l)",
            "$l[$i]",
            "(($b) ? $i : $i)",
            "int($u)",
            "$t.getDayOfYear()",
            "$t.getDayOfWeek()",
            "$t.getFullYear()",
            "$t.getMonth()",
            "$t.getDate()",
            "$t.getHours()",
        ],
        Type::Uint => &[
            "2u",
            "18446744073709551615u",
            "uint(value.list[0])",
            "($u + $u)",
            "($u - $u)",
            "($u * $u)",
            "($u / $u)",
        ],
        Type::Double => &["value.ratio", "-1.5e2", ".25", "($d + $d)", "($d * $d)", "double($i)"],
        Type::Text => &[
            "value.text",
            "'a'",
            r#""\x61\u0062\n""#,
            r"r'a\b'",
            "'''a'b'''",
            "($s + $s)",
            "string($i)",
        ],
        Type::List => &[
            "value.list",
            "[1, 0, 3]",
            "[$i, $i]",
            "($l + $l)",
            "$l.map(x, x * $i)",
            "$l.filter(x, x != $i)",
        ],
        Type::Time => &[
            "timestamp(value.at)",
            "timestamp('2024-02-29T23:59:59.5Z')",
            "($t + duration('9000h30m'))",
            "($t - duration('1.5s'))",
        ],
    }
}

fn expression(rng: &mut Rng, of: Type, depth: u32) -> String {
    let all = templates(of);
    let leaves = all.iter().take_while(|it| !it.contains('$')).count();
    let mut parts = pick(rng, if depth == 0 { &all[..leaves] } else { all }).split('$');
    let mut text = parts.next().unwrap().to_owned();
    for part in parts {
        let types =
            [Type::Bool, Type::Int, Type::Uint, Type::Double, Type::Text, Type::List, Type::Time];
        text +=
            &(expression(rng, types["biudslt".find(&part[..1]).unwrap()], depth - 1) + &part[1..]);
    }
    text
}

#[test]
fn evaluates_as_another_implementation_does() {
    let (mut context, mut outcomes) = (::cel::Context::default(), [0; 3]);
    for_seeds(2000, |rng| {
        let (list, ratio) = ([rng.i64(0..4), rng.i64(-2..4)], rng.i32(-9..9) as f64 + 0.5);
        let at =
            format!("{}-{:02}-28T{:02}:00:00Z", rng.u32(1900..2101), rng.u8(1..13), rng.u8(..24));
        let (n, text) = (rng.i64(-3..4), pick(rng, &["", "a", "ab", "aac"]));
        let json =
            serde_json::json!({"n": n, "ratio": ratio, "text": text, "list": list, "at": at});
        let fields: [(_, ::cel::Value); 5] = [
            ("n", n.into()),
            ("ratio", ratio.into()),
            ("text", text.into()),
            ("list", list.to_vec().into()),
            ("at", at.into()),
        ];
        context.add_variable_from_value("value", std::collections::HashMap::from(fields));

        let expr = expression(rng, Type::Bool, 3);
        // A call on constants that fails is refused before it runs.
        if Expression::try_from(Verbatim(expr.clone()))
            .is_err_and(|why| why.contains("does not convert"))
        {
            return;
        }
        let theirs = ::cel::Program::compile(&expr)
            .unwrap()
            .execute(&context)
            .ok()
            .map(|it| it == true.into());
        let ours = evaluate(&expr, "", json.to_string().as_bytes());
        assert_eq!(ours.as_ref().ok(), theirs.as_ref(), "{expr} on {json}: {ours:?}");
        outcomes[theirs.map_or(2, usize::from)] += 1;
    });
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?}");
}

#[test]
fn every_variable_and_extension_works() {
    for expr in [
        "key == 'k' && topic == 't' && partition == 2 && principal == 'User:ann' && timestamp == timestamp(0)",
        "headers.h == 'new' && headers['h'] == b'new' && 'h' in headers && !has(headers.x) && size(headers) == 1",
        "value.n * 1.5 == 3 && value.`a-b` == null && value.all(name, name.size() < 4) && type(value.n) == int",
        "' A,é '.trim().lowerAscii().split(',') == ['a', 'é'] && 'aéb'.substring(1, 2) == 'é' // a comment",
        "timestamp.getHours('-01:00') == 23 && string(timestamp + duration('1.5s')) == '1970-01-01T00:00:01.5Z'",
        "{1: value.n, 'a': [2]}[1] == 2u && value == {'a-b': null, 'n': 2.0} && [1, 2].map(x, x > 1, -x) == [-2]",
    ] {
        assert_eq!(evaluate(expr, "t", br#"{"n": 2, "a-b": null}"#), Ok(true), "{expr}");
    }
}

#[test]
fn a_mistake_is_refused_with_its_position() {
    let (deep, chain) = ("(".repeat(5000), "1 + ".repeat(4000) + "1");
    for (expr, reason) in [
        ("value.a = 1", "at column 9 (`= 1`): write `==` to compare"),
        ("value.a >", "at column 10 (the end): expected a value"),
        (
            "true &&\n amount > 1",
            "at line 2, column 2 (`amount > 1`): there is no variable `amount`",
        ),
        ("value.a.lenght()", "there is no function `lenght`"),
        ("value.a.matches('(')", "at column 17 (`'(')`): the pattern is not valid"),
        ("timestamp > timestamp('2030-02-30T00:00:00Z')", "it is not a timestamp"),
        ("timestamp > 5", "does not take timestamp and int"),
        ("timestamp.getHours('Europe/Paris') == 1", "a time zone must be"),
        (
            "headers.version in [1, 2]",
            "at column 21 (`1, 2]`): null or string or bytes never equals int",
        ),
        ("key.matches('(?i)müller')", "write `[üÜ]` for `ü`"),
        (&deep, "64 levels"),
        (&chain, "64 levels"),
    ] {
        assert!(mistake(expr, "").contains(reason), "{}", mistake(expr, ""));
    }
}

#[test]
fn a_comparison_that_the_schema_rules_out_is_refused() {
    let properties = r##"{
        "id": {"type": "integer"},
        "status": {"$ref": "#/definitions/status"},
        "roles": {"type": "array", "items": {"oneOf": [{"const": "ADMIN"}, {"const": "GUEST"}]}},
        "code": {"anyOf": [{"enum": ["A"]}, {"type": "string"}]}}"##;
    let status = r#"{"status": {"type": "string", "enum": ["NEW", "PAID"]}}"#;
    add_json_schema(
        "t-value",
        &format!(r#"{{"properties": {properties}, "definitions": {status}}}"#),
        &[],
    );
    for (expr, reason) in [
        ("!(value.id in ['17'])", "number never equals string"),
        ("value.id in value.roles", "number never equals string"),
        ("'ADMN' in value.roles", "its symbols are ADMIN, GUEST"),
        ("'emial' in value", "no version of the schema has a field `emial`"),
        ("value.status != 'PAYED'", "its symbols are NEW, PAID"),
        ("value.status in ['NEW', 'PAYED']", "its symbols are NEW, PAID"),
        ("value.status >= 'PAID'", "symbols have no order"),
    ] {
        assert!(mistake(expr, "t").contains(reason), "{}", mistake(expr, "t"));
    }
    let sound =
        "value.id in [1.0, null] && 'ADMIN' in value.roles && 'id' in value && value.code > 'B'
        && string(value.status) < 'PAID' && value.code.matches('(?i)[üÜ][À-ÿ]ß?')
        && !('password' in dyn(value))";
    let value = r#"{"id": 1, "status": "NEW", "roles": ["ADMIN"], "code": "Üß"}"#;
    assert_eq!(evaluate(sound, "t", value.as_bytes()), Ok(true));
}

#[test]
fn a_loop_reads_a_field_from_outside_it_only_once() {
    let order = |currency| {
        let items = vec![serde_json::json!({"currency": currency, "sku": "0123456789"}); 5000];
        serde_json::json!({"currency": currency, "items": items})
    };
    let orders = serde_json::json!({"orders": [order("EUR"), order("USD")]});
    for (expr, value) in [
        ("value.items.all(it, it.currency == value.currency)", order("EUR")),
        ("value.orders.all(order, order.items.all(it, it.currency == order.currency))", orders),
    ] {
        assert_eq!(evaluate(expr, "", value.to_string().as_bytes()), Ok(true), "{expr}");
    }
}

#[test]
fn a_costly_expression_is_stopped_whatever_surrounds_it() {
    let list = format!("[{}0]", "0,".repeat(300));
    let doubling = "['xxxxxxxxxxxxxxxx']".to_owned() + &".map(s, s + s)".repeat(40) + ".size() > 0";
    for expr in ["value.all(a, value.all(b, value.all(c, c == 0))) || true", &doubling] {
        assert!(
            matches!(evaluate(expr, "", list.as_bytes()), Err(Failure::Unreadable(why)) if why.contains("10,000 steps"))
        );
    }
}

#[test]
fn no_text_makes_the_parser_panic() {
    for_seeds(5000, |rng| {
        let whole = expression(rng, Type::Bool, 2).replace('a', pick(rng, &["a", "é"]));
        let text = String::from_utf8_lossy(&damage(rng, whole.as_bytes())).into_owned();
        if let Ok(parsed) = Expression::try_from(Verbatim(text)) {
            let _ = (
                parsed.check(Purpose::Condition, None),
                parsed.is_true(&Context::default(), &TestRecord::default().value("{}").as_record()),
            );
        }
    });
}

#[test]
fn a_shortcut_decides_as_an_evaluation_does() {
    let constants = ["1", "2", "1.5", "1u", "'1'", "null", "true"];
    for_seeds(3000, |rng| {
        let mut field = || pick(rng, &["1", "2", "-1", "1.0", "\"1\"", "null", "true", "[1]", "{"]);
        let value = format!(r#"{{"a": {}, "b": {}}}"#, field(), field());
        let comparison = |rng: &mut Rng| {
            let operator = pick(rng, &["<", "<=", ">", ">=", "==", "!="]);
            format!("value.{} {operator} {}", pick(rng, &["a", "b", "c"]), pick(rng, &constants))
        };
        let comparisons = Vec::from_iter((0..rng.u8(1..4)).map(|_| comparison(rng)));
        let expr = comparisons.join(pick(rng, &[" && ", " || "]));
        let decide = |expr: &str| {
            let (parsed, record) = (Verbatim(expr.into()), TestRecord::default().value(&*value));
            Expression::try_from(parsed)
                .unwrap()
                .is_true(&Context::default(), &record.as_record())
                .ok()
        };
        assert_eq!(decide(&expr), decide(&format!("({expr}) ? true : false")), "{expr} {value}");
    });
}
