//! Checks JSON against a schema.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::format::{Formats, Test};
use super::node::{Bound, JsonSchema, Node};
use super::one_pass;
use crate::fields::error::{Result, Unreadable, fail, utf8};
use crate::fields::json::types::{ARRAY, BOOLEAN, INTEGER, NULL, NUMBER, OBJECT, STRING};
use crate::fields::json::{Json, write_scalar};
use crate::fields::limits::Steps;
use crate::fields::value::{Number, Value};

/// A value at the greatest depth may still be behind a reference and a choice at every level.
const MAX_SUBSCHEMA_DEPTH: u32 = 400;

impl JsonSchema {
    pub fn validate(&self, bytes: &[u8], formats: Formats) -> Result<()> {
        let full_check = || {
            let mut checker = Checker::new(self, bytes, formats);
            move |node, json: Json| checker.inner(node, json).unwrap_or(false)
        };
        if one_pass::accepts(self, utf8(bytes)?.as_bytes(), full_check) {
            return Ok(());
        }
        let mut checker = Checker::new(self, bytes, formats);
        if checker.check(0, Json::unambiguous(bytes)?, &mut Vec::new())? {
            return Ok(());
        }
        let reason = Unreadable::new(format!("it breaks the schema's `{}`", checker.keyword));
        Err(checker.path.iter().fold(reason, |reason, name| reason.within(name)))
    }

    /// Whether checked JSON is valid under a node, as far as can be told.
    pub fn admits(&self, node: u32, json: Json) -> bool {
        let mut checker =
            Checker { skips_unsupported: true, ..Checker::new(self, json.0, Formats::Ignore) };
        checker.check(node, json, &mut Vec::new()).unwrap_or(false)
    }
}

struct Checker<'s> {
    schema: &'s JsonSchema,
    steps: Steps,
    depth: u32,
    skips_unsupported: bool,
    formats: Formats,
    /// The keyword that was last broken, and the declared names around it from the inside out.
    keyword: &'static str,
    path: Vec<&'s str>,
}

/// For each member or item of a value, whether a keyword has looked at it. It is empty unless an
/// `unevaluated` keyword needs to know.
type Evaluated = Vec<bool>;

fn mark(evaluated: &mut Evaluated, index: usize) {
    if let Some(flag) = evaluated.get_mut(index) {
        *flag = true;
    }
}

/// Ends a check with "not valid" unless the condition holds.
macro_rules! demand {
    ($checker:ident, $keyword:expr, $condition:expr) => {
        if !$condition {
            return Ok($checker.broken($keyword));
        }
    };
}

/// The methods return whether the value is valid. An error means that they cannot tell.
impl<'s> Checker<'s> {
    fn new(schema: &'s JsonSchema, bytes: &[u8], formats: Formats) -> Self {
        let steps = Steps::for_payload(bytes);
        Self {
            schema,
            steps,
            depth: 0,
            skips_unsupported: false,
            formats,
            keyword: "",
            path: Vec::new(),
        }
    }

    fn broken(&mut self, keyword: &'static str) -> bool {
        self.keyword = keyword;
        self.path.clear();
        false
    }

    fn check(&mut self, node: u32, json: Json, evaluated: &mut Evaluated) -> Result<bool> {
        let node = self.schema.node(node);
        if let Some(reason) = node.unsupported.as_ref().filter(|_| !self.skips_unsupported) {
            return Err(Unreadable::new(reason.clone()));
        }
        if self.depth == MAX_SUBSCHEMA_DEPTH {
            return fail("its schema goes more than 400 subschemas deep");
        }
        self.steps.take(1)?;
        self.depth += 1;
        let unevaluated = match json.0[0] {
            b'{' => node.unevaluated_properties,
            b'[' => node.unevaluated_items,
            _ => None,
        };
        let is_valid = match unevaluated {
            None => self.keywords(node, json, evaluated)?,
            Some(rest) => {
                evaluated.fill(true);
                self.with_unevaluated(node, rest, json)?
            }
        };
        self.depth -= 1;
        Ok(is_valid)
    }

    fn with_unevaluated(&mut self, node: &'s Node, rest: u32, json: Json) -> Result<bool> {
        let children = self.children(json)?;
        let mut evaluated = vec![false; children.len()];
        if !self.keywords(node, json, &mut evaluated)? {
            return Ok(false);
        }
        let keyword = if json.is_object() { "unevaluatedProperties" } else { "unevaluatedItems" };
        for ((_, child), is_evaluated) in children.into_iter().zip(evaluated) {
            demand!(self, keyword, is_evaluated || self.inner(rest, child)?);
        }
        Ok(true)
    }

    fn inner(&mut self, node: u32, json: Json) -> Result<bool> {
        self.check(node, json, &mut Vec::new())
    }

    /// Tries a subschema that need not hold. What it looked at counts only if it does.
    fn attempt(&mut self, node: u32, json: Json, evaluated: &mut Evaluated) -> Result<bool> {
        let mut trial = evaluated.clone();
        let holds = self.check(node, json, &mut trial)?;
        if holds {
            *evaluated = trial;
        }
        Ok(holds)
    }

    fn read(&mut self, json: Json) -> Result<()> {
        self.steps.take(json.0.len() as u64 / 8)
    }

    fn children<'a>(&mut self, json: Json<'a>) -> Result<Vec<(Json<'a>, Json<'a>)>> {
        self.read(json).map(|()| json.children())
    }

    #[inline]
    fn keywords(&mut self, node: &'s Node, json: Json, evaluated: &mut Evaluated) -> Result<bool> {
        demand!(self, "type", node.types.is_none_or(|types| has_type(json, types)));
        for choices in &node.choices {
            demand!(self, "enum", self.is_among(json, choices)?);
        }
        let fits_its_type = match json.0[0] {
            b'{' => self.object(node, json, evaluated)?,
            b'[' => self.array(node, json, evaluated)?,
            b'"' => self.string(node, json)?,
            b't' | b'f' | b'n' => true,
            _ => self.number(node, json)?,
        };
        Ok(fits_its_type && self.combinations(node, json, evaluated)?)
    }

    fn is_among(&mut self, json: Json, choices: &[Vec<u8>]) -> Result<bool> {
        if choices.iter().any(|choice| choice == json.0) {
            return Ok(true);
        }
        let wanted = self.canonical(json)?;
        for choice in
            choices.iter().filter(|it| it[0] == json.0[0] || !matches!(it[0], b'"' | b'[' | b'{'))
        {
            if canonical(Json(choice))? == wanted {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn canonical(&mut self, json: Json) -> Result<String> {
        self.steps.take(json.0.len() as u64)?;
        canonical(json)
    }

    fn combinations(
        &mut self,
        node: &'s Node,
        json: Json,
        evaluated: &mut Evaluated,
    ) -> Result<bool> {
        for &part in &node.all_of {
            if !self.check(part, json, evaluated)? {
                return Ok(false);
            }
        }
        let mut holds_any = node.any_of.is_empty();
        for &branch in &node.any_of {
            if !holds_any || !evaluated.is_empty() {
                holds_any |= self.attempt(branch, json, evaluated)?;
            }
        }
        demand!(self, "anyOf", holds_any);
        let mut holding = 0;
        for &branch in &node.one_of {
            holding += u32::from(self.attempt(branch, json, evaluated)?);
        }
        demand!(self, "oneOf", node.one_of.is_empty() || holding == 1);
        if let Some(not) = node.not {
            demand!(self, "not", !self.inner(not, json)?);
        }
        let Some((condition, then, otherwise)) = node.condition else { return Ok(true) };
        let branch = if self.attempt(condition, json, evaluated)? { then } else { otherwise };
        branch.map_or(Ok(true), |branch| self.check(branch, json, evaluated))
    }

    fn number(&mut self, node: &Node, json: Json) -> Result<bool> {
        if node.bounds.is_empty() && node.multiple_of.is_none() {
            return Ok(true);
        }
        self.read(json)?;
        let Some(number) = json.value()?.number() else { return Ok(true) };
        for (bound, limit) in &node.bounds {
            let (keyword, holds): (_, fn(Ordering) -> bool) = match bound {
                Bound::Minimum => ("minimum", Ordering::is_ge),
                Bound::ExclusiveMinimum => ("exclusiveMinimum", Ordering::is_gt),
                Bound::Maximum => ("maximum", Ordering::is_le),
                Bound::ExclusiveMaximum => ("exclusiveMaximum", Ordering::is_lt),
            };
            demand!(self, keyword, number.partial_cmp(limit).is_some_and(holds));
        }
        demand!(self, "multipleOf", node.multiple_of.is_none_or(|unit| is_multiple(number, unit)));
        Ok(true)
    }

    fn string(&mut self, node: &Node, json: Json) -> Result<bool> {
        let format = if self.formats == Formats::Check { node.format_test } else { Test::None };
        if node.length.is_open() && node.pattern.is_none() && matches!(format, Test::None) {
            return Ok(true);
        }
        self.read(json)?;
        let text = json.string()?;
        let length = text.chars().count();
        demand!(self, "minLength", length as u64 >= node.length.least);
        demand!(self, "maxLength", node.length.contains(length));
        if let Some(pattern) = &node.pattern {
            self.steps.take(length as u64)?;
            demand!(self, "pattern", pattern.is_match(&text));
        }
        match format {
            Test::None => {}
            Test::Is(is_valid) => demand!(self, "format", is_valid(&text)),
            Test::Unsupported => {
                return Err(Unreadable::new(node.unsupported_format().unwrap_or_default()));
            }
        }
        Ok(true)
    }

    fn array(&mut self, node: &'s Node, json: Json, evaluated: &mut Evaluated) -> Result<bool> {
        let has_subschemas =
            node.items.is_some() || node.contains.is_some() || !node.prefix_items.is_empty();
        if !has_subschemas && node.item_count.is_open() && !node.has_unique_items {
            return Ok(true);
        }
        self.read(json)?;
        let (mut count, mut contained, mut distinct, mut is_valid) = (0, 0, BTreeSet::new(), true);
        json.for_each(|_, item| {
            if is_valid && let Some(schema) = node.for_item(count) {
                is_valid = self.inner(schema, item)?;
                mark(evaluated, count);
            }
            if is_valid
                && let Some((schema, _)) = node.contains
                && self.inner(schema, item)?
            {
                contained += 1;
                mark(evaluated, count);
            }
            if is_valid && node.has_unique_items && !distinct.insert(self.canonical(item)?) {
                is_valid = self.broken("uniqueItems");
            }
            count += 1;
            Ok(())
        })?;
        if !is_valid {
            return Ok(false);
        }
        demand!(self, "minItems", count as u64 >= node.item_count.least);
        demand!(self, "maxItems", node.item_count.contains(count));
        demand!(self, "contains", node.contains.is_none_or(|(_, span)| span.contains(contained)));
        Ok(true)
    }

    fn object(&mut self, node: &'s Node, json: Json, evaluated: &mut Evaluated) -> Result<bool> {
        let has_subschemas = node.additional_properties.or(node.property_names).is_some()
            || !node.pattern_properties.is_empty();
        if !has_subschemas && node.properties.is_empty() && node.property_count.is_open() {
            return self.dependencies(node, json, evaluated);
        }
        self.read(json)?;
        let (mut count, mut required, mut is_valid) = (0, 0, true);
        json.for_each(|name, value| {
            if is_valid {
                let property = node.property(&name.unescaped()?);
                required += usize::from(property.is_some_and(|it| it.is_required));
                let declared = property.and_then(|it| Some((it.name.as_str(), it.node?)));
                is_valid = self.member(node, declared, (name, value), evaluated.get_mut(count))?;
            }
            count += 1;
            Ok(())
        })?;
        if !is_valid {
            return Ok(false);
        }
        if required < node.required_count {
            self.broken("required");
            let mut all =
                node.properties.iter().filter(|it| it.is_required).map(|it| it.name.as_str());
            let missing = all.find(|name| self.read(json).is_err() || json.member(name).is_none());
            self.path.extend(missing);
            return Ok(false);
        }
        demand!(self, "minProperties", count as u64 >= node.property_count.least);
        demand!(self, "maxProperties", node.property_count.contains(count));
        self.dependencies(node, json, evaluated)
    }

    fn member(
        &mut self,
        node: &'s Node,
        declared: Option<(&'s str, u32)>,
        (name, value): (Json, Json),
        evaluated: Option<&mut bool>,
    ) -> Result<bool> {
        let mut is_known = declared.is_some();
        if let Some((name, schema)) = declared
            && !self.inner(schema, value)?
        {
            self.path.push(name);
            return Ok(false);
        }
        for (pattern, schema) in &node.pattern_properties {
            self.steps.take(name.0.len() as u64)?;
            if pattern.is_match(&name.string()?) {
                is_known = true;
                demand!(self, "patternProperties", self.inner(*schema, value)?);
            }
        }
        if let Some(schema) = node.additional_properties.filter(|_| !is_known) {
            is_known = true;
            demand!(self, "additionalProperties", self.inner(schema, value)?);
        }
        if let Some(schema) = node.property_names {
            demand!(self, "propertyNames", self.inner(schema, name)?);
        }
        if let Some(evaluated) = evaluated {
            *evaluated |= is_known;
        }
        Ok(true)
    }

    fn dependencies(
        &mut self,
        node: &'s Node,
        json: Json,
        evaluated: &mut Evaluated,
    ) -> Result<bool> {
        for (name, others) in &node.dependent_required {
            if self.has(json, name)? {
                for other in others {
                    demand!(self, "dependentRequired", self.has(json, other)?);
                }
            }
        }
        for (name, schema) in &node.dependent_schemas {
            if self.has(json, name)? && !self.check(*schema, json, evaluated)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn has(&mut self, json: Json, name: &str) -> Result<bool> {
        self.read(json).map(|()| json.member(name).is_some())
    }
}

#[inline]
fn has_type(json: Json, types: u8) -> bool {
    let own = match json.0[0] {
        b'{' => OBJECT,
        b'[' => ARRAY,
        b'"' => STRING,
        b't' | b'f' => BOOLEAN,
        b'n' => NULL,
        _ if types & (NUMBER | INTEGER) != INTEGER => NUMBER,
        _ if json.0[1..].iter().all(u8::is_ascii_digit) => INTEGER,
        _ => return matches!(json.value(), Ok(Value::Double(double)) if double.fract() == 0.0),
    };
    types & own != 0
}

fn is_multiple(number: Number, unit: Number) -> bool {
    let remainder = || number.to_decimal()?.checked_rem(unit.to_decimal()?);
    remainder()
        .map_or_else(|| (number.to_f64() / unit.to_f64()).fract() == 0.0, |it| it == 0.into())
}

/// One text for all the ways to write a value.
fn canonical(json: Json) -> Result<String> {
    if !json.is_nested() {
        return Ok(match json.value()? {
            Value::Double(double) if double.fract() == 0.0 => format!("{:.0}", double + 0.0),
            value => write_scalar(&value).unwrap_or_default(),
        });
    }
    let mut parts = Vec::new();
    for (name, child) in json.children() {
        let name = if json.is_object() { canonical(name)? } else { String::new() };
        parts.push(name + ":" + &canonical(child)?);
    }
    if json.is_object() {
        parts.sort_unstable();
    }
    Ok(format!("{}{})", char::from(json.0[0]), parts.join(",")))
}
