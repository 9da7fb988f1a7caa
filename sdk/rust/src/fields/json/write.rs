//! Copies JSON with some members changed.

use std::rc::Rc;

use super::read::Json;
use crate::fields::error::{Result, fail};
use crate::fields::selection::{Action, Editor, Scope, does_not_fit};
use crate::fields::value::Value;

/// What a schema demands of one place in a document.
pub trait Guide: Sized {
    fn member(&self, name: &str) -> Self;
    fn item(&self, index: usize) -> Self;
    fn requires(&self, name: &str) -> bool;
    fn admits(&self, json: Json) -> bool;
    /// A value that the schema admits here, and that says nothing.
    fn blank(&self) -> Option<Rc<[u8]>>;
}

/// For JSON that has no schema.
pub struct Unguided;

impl Guide for Unguided {
    fn member(&self, _: &str) -> Self {
        Self
    }

    fn item(&self, _: usize) -> Self {
        Self
    }

    fn requires(&self, _: &str) -> bool {
        false
    }

    fn admits(&self, _: Json) -> bool {
        true
    }

    fn blank(&self) -> Option<Rc<[u8]>> {
        Some(Rc::from(&b"null"[..]))
    }
}

pub fn rewrite(
    bytes: &[u8],
    guide: &impl Guide,
    editor: &mut Editor,
    out: &mut Vec<u8>,
) -> Result<()> {
    let (json, scope) = (Json::checked(bytes)?, editor.selection.root());
    // A string may be a whole object that was encoded twice.
    if matches!(scope, Scope::OnTheWay { .. }) && !json.is_nested() {
        return fail("it is not a JSON object or array");
    }
    let mut writer = Writer { editor, out };
    if writer.value(json, scope, guide)? { Ok(()) } else { writer.blank(guide) }
}

struct Writer<'w, 'a, 'v> {
    editor: &'w mut Editor<'a, 'v>,
    out: &'w mut Vec<u8>,
}

impl Writer<'_, '_, '_> {
    /// Returns false, having written nothing, if the value is to be blanked.
    fn value(&mut self, json: Json, scope: Scope, guide: &impl Guide) -> Result<bool> {
        match self.editor.action(scope, || json.value())? {
            Action::Copy => self.out.extend_from_slice(json.0),
            Action::Enter if json.is_object() => self.object(json, scope, guide)?,
            Action::Enter => self.array(json, scope, guide)?,
            Action::Blank => return Ok(false),
            Action::Set { value, may_blank } => {
                match write_scalar(&value).filter(|new| guide.admits(Json(new.as_bytes()))) {
                    Some(new) => self.out.extend_from_slice(new.as_bytes()),
                    None if may_blank => return Ok(false),
                    None => return Err(does_not_fit()),
                }
            }
        }
        Ok(true)
    }

    fn object(&mut self, json: Json, scope: Scope, guide: &impl Guide) -> Result<()> {
        self.out.push(b'{');
        let first = self.out.len();
        json.for_each(|quoted, value| {
            let (name, start) = (quoted.string()?, self.out.len());
            self.out.extend((start > first).then_some(b','));
            self.out.extend_from_slice(quoted.0);
            self.out.push(b':');
            let scope = self.editor.selection.json_member(scope, &name);
            if scope == Scope::Untouched {
                self.out.extend_from_slice(value.0);
                return Ok(());
            }
            let inner = guide.member(&name);
            match self.value(value, scope, &inner)? {
                true => {}
                false if guide.requires(&name) => {
                    self.blank(&inner).map_err(|it| it.within(&name))?
                }
                false => self.out.truncate(start),
            }
            Ok(())
        })?;
        self.out.push(b'}');
        Ok(())
    }

    fn array(&mut self, json: Json, scope: Scope, guide: &impl Guide) -> Result<()> {
        self.out.push(b'[');
        let mut index = 0;
        json.for_each(|_, item| {
            self.out.extend((index > 0).then_some(b','));
            let inner = guide.item(index);
            index += 1;
            if self.value(item, scope, &inner)? { Ok(()) } else { self.blank(&inner) }
        })?;
        self.out.push(b']');
        Ok(())
    }

    fn blank(&mut self, guide: &impl Guide) -> Result<()> {
        let Some(blank) = guide.blank() else {
            return fail("no blank value fits its schema; give the field a `default`");
        };
        self.out.extend_from_slice(&blank);
        Ok(())
    }
}

/// `None` for a value that JSON has no type for.
pub fn write_scalar(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(int) => int.to_string(),
        Value::Uint(uint) => uint.to_string(),
        Value::Double(double) if double.is_finite() => format!("{double:?}"),
        Value::Decimal(decimal) => decimal.to_string(),
        Value::String(text) => {
            let mut quoted = String::from('"');
            for c in text.chars() {
                match c {
                    '"' | '\\' => quoted.extend(['\\', c]),
                    ..' ' => quoted += &format!("\\u{:04x}", u32::from(c)),
                    _ => quoted.push(c),
                }
            }
            quoted + "\""
        }
        _ => return None,
    })
}
