//! One table row per setting drives parsing, validation, DescribeConfigs and the reference page.

use std::ops::RangeInclusive;

/// Kafka's `ConfigDef.Type`, with its wire codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}

type Check = fn(&str) -> Result<(), String>;

#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    pub value_type: ValueType,
    pub default: &'static str,
    pub doc: &'static str,
    /// For a topic setting, the broker settings that give its default, in order of precedence,
    /// each with the size of its unit.
    pub synonyms: &'static [(&'static str, i64)],
    pub(super) range: RangeInclusive<i64>,
    /// `None` for a setting that has no effect. Only its default value is accepted.
    pub(super) parse: Option<Check>,
}

impl Setting {
    pub fn takes_effect(&self) -> bool {
        self.parse.is_some()
    }

    /// Formats a valid value as Kafka describes it, however it was typed.
    pub(super) fn normalize(&self, text: &str) -> String {
        let text = text.trim();
        let normal = match self.value_type {
            ValueType::Boolean => Some(text.to_ascii_lowercase()),
            ValueType::Int | ValueType::Long => text.parse::<i64>().ok().map(|it| it.to_string()),
            ValueType::Double => text.parse().ok().map(ratio_as_in_java),
            ValueType::List => Some(list_items(text).collect::<Vec<_>>().join(",")),
            ValueType::String | ValueType::Password => None,
        };
        normal.unwrap_or_else(|| text.into())
    }

    pub fn check(&self, text: &str) -> Result<(), String> {
        let Some(parse) = self.parse else {
            if text.trim().eq_ignore_ascii_case(self.default) {
                return Ok(());
            }
            return Err(format!("Tidegate supports only the default, {:?}", self.default));
        };
        parse(text.trim())?;
        match text.trim().parse::<i64>() {
            Ok(number) if number < *self.range.start() => {
                Err(format!("it must be at least {}", self.range.start()))
            }
            Ok(number) if number > *self.range.end() => {
                Err(format!("it must be at most {}", self.range.end()))
            }
            _ => Ok(()),
        }
    }
}

/// Formats a number from 0 to 1 as Java's `Double.toString` does.
fn ratio_as_in_java(ratio: f64) -> String {
    if ratio == 0.0 || ratio >= 1e-3 {
        return format!("{ratio:?}");
    }
    let scientific = format!("{ratio:E}");
    if scientific.contains('.') { scientific } else { scientific.replace('E', ".0E") }
}

pub(super) trait Value: Sized {
    const TYPE: ValueType = ValueType::String;

    fn parse(text: &str) -> Result<Self, String>;
}

macro_rules! numbers {
    ($($number:ty => $kind:ident,)*) => {$(
        impl Value for $number {
            const TYPE: ValueType = ValueType::$kind;

            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| format!("it must be a whole number of at most {}", Self::MAX))
            }
        }
    )*};
}

numbers! {
    i32 => Int,
    i64 => Long,
}

/// Every fractional setting is a ratio.
impl Value for f64 {
    const TYPE: ValueType = ValueType::Double;

    fn parse(text: &str) -> Result<Self, String> {
        (text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)))
            .ok_or_else(|| "it must be a number from 0 to 1".into())
    }
}

impl Value for bool {
    const TYPE: ValueType = ValueType::Boolean;

    fn parse(text: &str) -> Result<Self, String> {
        one_of(&text.to_ascii_lowercase(), &[("true", true), ("false", false)])
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Value for Vec<String> {
    const TYPE: ValueType = ValueType::List;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(list_items(text).map(String::from).collect())
    }
}

/// Text that is never described or logged.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[hidden]")
    }
}

impl Value for Secret {
    const TYPE: ValueType = ValueType::Password;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
}

pub(super) fn list_items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("it must be one of {}", names.join(", "))
    })
}

/// A clause that suggests the known name nearest to `unknown`.
pub(super) fn suggestion<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> String {
    let unknown = &unknown[..unknown.floor_char_boundary(100)];
    (known.min_by_key(|name| strsim::damerau_levenshtein(unknown, name)))
        .map(|nearest| format!("; did you mean {nearest}?"))
        .unwrap_or_default()
}

/// Declares a typed struct of settings together with its table.
macro_rules! settings {
    (
        $(#[$struct_doc:meta])*
        $config:ident, $table:ident {$(
            $(#[doc = $doc:literal])*
            $field:ident: $type:ty = $name:literal, $default:literal $(, in $range:expr)?
                $(, from $($synonym:literal $(* $unit:literal)?),+)?;
        )*}
        fixed {$($fixed:literal: $fixed_type:ident = $fixed_default:literal;)*}
    ) => {
        $(#[$struct_doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $config {
            $($(#[doc = $doc])* pub $field: $type,)*
        }

        pub static $table: &[Setting] = &[
            $(Setting {
                name: $name,
                value_type: <$type as Value>::TYPE,
                default: $default,
                doc: concat!($($doc),*),
                synonyms: &[$($(($synonym, settings!(@unit $($unit)?))),+)?],
                range: settings!(@range $($range)?),
                parse: Some(|text| <$type as Value>::parse(text).map(drop)),
            },)*
            $(Setting {
                name: $fixed,
                value_type: ValueType::$fixed_type,
                default: $fixed_default,
                doc: "Accepted at its default only.",
                synonyms: &[],
                range: settings!(@range),
                parse: None,
            },)*
        ];

        impl $config {
            /// `lookup` must return only values that have passed [`Setting::check`].
            pub(super) fn build(lookup: impl Fn(&'static Setting) -> Option<String>) -> Self {
                let mut rows = $table.iter();
                let mut next = || rows.next().and_then(&lookup);
                Self {$(
                    $field: Value::parse(next().as_deref().unwrap_or($default).trim())
                        .expect("the value was checked"),
                )*}
            }
        }
    };
    (@unit) => { 1 };
    (@unit $unit:literal) => { $unit };
    (@range) => { i64::MIN..=i64::MAX };
    (@range $range:expr) => { $range };
}

pub(super) use settings;

pub(super) const fn at_least(least: i64) -> RangeInclusive<i64> {
    least..=i64::MAX
}
