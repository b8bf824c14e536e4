//! How values are compared where the target's column has another type than the source's. In a template,
//! `@` stands for the value.

use walfeed_client::pq::literal;

use crate::schema::values::element;

/// Templates for the source's value and the target's, whose texts are equal if the target's type has
/// kept the value. A wider type may write it otherwise, as with more zeros.
pub fn common_forms(source: &str, target: &str, time_zone: &str) -> [String; 2] {
    const ZONED: &str = "timestamp with time zone";
    let is_same = source == target;
    let ((source, is_array), (target, are_arrays)) = (element(source), element(target));
    let both = |names: &[&str]| names.contains(&&*source) && names.contains(&&*target);
    let alike = |form: &str| [form; 2].map(String::from);
    let forms = match &*target {
        // PostgreSQL 14 writes one above ASCII as a bare byte.
        _ if both(&["\"char\""]) => alike("@::int"),
        _ if is_same || is_array != are_arrays || both(&["smallint", "integer", "bigint"]) => {
            return alike("@");
        }
        _ if both(&["smallint", "integer", "bigint", "numeric", "real", "double precision"]) => {
            alike("trim_scale(@::text::numeric)")
        }
        _ if both(&["character"]) => alike("@::text"),
        "jsonb" if source == "json" => alike("@::jsonb"),
        ZONED if source != ZONED && both(&["date", "timestamp without time zone", ZONED]) => {
            ["@::timestamp".into(), format!("(@ AT TIME ZONE {})", literal(time_zone))]
        }
        _ if both(&["date", "timestamp without time zone", ZONED]) => alike("@::timestamp"),
        _ => return alike("@"),
    };
    let for_each = |form: String| {
        format!(
            "ROW(num_nulls(@), array_dims(@), ARRAY(SELECT {} FROM unnest(@) AS walfeed_item))",
            form.replace('@', "walfeed_item")
        )
    };
    if is_array { forms.map(for_each) } else { forms }
}
