//! What Debezium makes of a column's default. It does not evaluate the expression: a call of a
//! function counts as the type's zero, and anything else as the first literal in it.

use walfeed_core::Buffer;

use super::types::{Definition, FieldType};
use super::value::Converter;
use super::value::time::Unit;

const CLOCKS: [&str; 5] =
    ["CURRENT_TIMESTAMP", "CURRENT_TIME", "CURRENT_DATE", "LOCALTIME", "LOCALTIMESTAMP"];

/// As JSON. `None` if the field has no default.
pub fn parse(sql: &str, definition: &Definition, field: &FieldType) -> Option<Vec<u8>> {
    let is_enum = definition.labels.is_some();
    let is_known = !definition.is_domain && (is_enum || definition.is_built_in());
    if !is_known || sql.starts_with("NULL::") || field.schema.kind() == "struct" {
        return None;
    }
    let zero = match &*definition.name {
        _ if is_enum => None,
        "json" | "jsonb" => Some("{}"),
        "uuid" => Some("00000000-0000-0000-0000-000000000000"),
        "numeric" => Some("0.0"),
        "bool" | "int2" | "int4" | "int8" | "float4" | "float8" | "text" | "varchar" | "bpchar"
        | "xml" | "bit" | "varbit" | "date" | "time" | "timestamp" | "timestamptz" | "interval" => {
            Some(field.converter.stand_in())
        }
        _ => return None,
    };
    let text = match is_call(sql) || CLOCKS.contains(&sql) {
        true => zero?.into(),
        false => first_literal(sql).unwrap_or_else(|| sql.into()),
    };
    // These converters trust their input.
    let is_valid = match field.converter {
        Converter::Integer => text.parse::<i64>().is_ok(),
        Converter::Float | Converter::Decimal(..) => text.parse::<f64>().is_ok(),
        _ => true,
    };
    if let Some(side) = ["-infinity", "infinity"].iter().position(|each| *each == text)
        && let Some(json) = infinite(&field.converter)
    {
        return json.map(|json| json[side].into());
    }
    let mut out = Buffer::default();
    is_valid.then(|| field.converter.write(&mut out, &text))??;
    Some(out.bytes().into())
}

/// For `-infinity` and `infinity`, where a default differs from a value: Debezium then takes the
/// extremes of `LocalDateTime`, and lets them overflow. The inner `None` is for a converter that fails on those.
fn infinite(converter: &Converter) -> Option<Option<[&'static str; 2]>> {
    Some(match converter {
        Converter::Date { is_iso: true } => {
            Some([r#""-999999999-01-01Z""#, r#""+999999999-12-31Z""#])
        }
        Converter::Date { is_iso: false } => Some(["-170999002", "169560311"]),
        Converter::Timestamp(Unit::Iso) => {
            Some([r#""-999999999-01-01T00:00:00Z""#, r#""+999999999-12-31T23:59:59.999999999Z""#])
        }
        Converter::Timestamp(Unit::Micros) => {
            Some(["-9223372036854775808", "-9223372036853775810"])
        }
        Converter::Timestamp(Unit::Millis | Unit::Nanos) | Converter::ZonedTimestamp(_) => None,
        _ => return None,
    })
}

fn is_call(sql: &str) -> bool {
    let is_name = |name: &str| {
        let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.');
        !name.is_empty() && name.bytes().all(is_letter)
    };
    sql.strip_prefix('(').unwrap_or(sql).split_once('(').is_some_and(|(name, _)| is_name(name))
}

fn first_literal(sql: &str) -> Option<String> {
    let (mut text, mut rest) = (String::new(), sql.split_once('\'')?.1);
    loop {
        let (part, after) = rest.split_once('\'')?;
        text += part;
        let Some(after) = after.strip_prefix('\'') else { return Some(text) };
        text.push('\'');
        rest = after;
    }
}
