//! Which schema and which converter Debezium has for each of PostgreSQL's types.

use serde::Deserialize;
use walfeed_core::Buffer;
use walfeed_core::json::list;
use walfeed_core::value::number::integer;

use super::java;
use super::properties::{BinaryMode, DecimalMode, Properties, TimeMode};
use super::schema::Schema;
use super::value::geometry::Shape;
use super::value::time::Unit;
use super::value::{self, Converter};

/// PostgreSQL's `FirstNormalObjectId`.
const FIRST_USER_OID: u32 = 16384;
/// The element types whose arrays get no field, even under `include.unknown.datatypes`.
const NO_ARRAYS: [&str; 7] = ["xml", "money", "name", "point", "interval", "varbit", "refcursor"];

/// A type under any domains, as the plugin's option `debezium-details` describes it.
#[derive(Deserialize)]
pub struct Definition {
    oid: u32,
    pub name: String,
    modifier: i32,
    pub is_domain: bool,
    pub labels: Option<Vec<String>>,
    element: Option<Box<Definition>>,
    delimiter: Option<u8>,
}

pub struct FieldType {
    pub converter: Converter,
    pub schema: Schema,
}

impl Definition {
    pub fn is_rounded_by(&self, converter: &Converter) -> bool {
        match converter {
            Converter::Decimal(DecimalMode::Double, _) | Converter::Money(DecimalMode::Double) => {
                true
            }
            Converter::Time(Unit::Millis) | Converter::Timestamp(Unit::Millis) => {
                !(0..=3).contains(&self.modifier)
            }
            _ => false,
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.oid < FIRST_USER_OID
    }

    /// Whether Debezium has the type's values in a snapshot, and nulls for them in the stream.
    pub fn is_lost_in_stream(&self, properties: &Properties) -> bool {
        self.is_built_in() && self.name == "name" && !properties.includes_unknown
    }

    /// `None` if Debezium leaves such a column out.
    pub fn field_type(&self, properties: &Properties) -> Option<FieldType> {
        let (converter, schema) = match (&self.element, &self.labels) {
            (Some(element), _) => return element.array_type(self.delimiter?.into(), properties),
            (_, Some(labels)) => (Converter::Text, enum_schema(labels)),
            _ if self.is_built_in() => self.built_in(properties).or_else(|| unknown(properties))?,
            _ => self.of_extension(properties).or_else(|| unknown(properties))?,
        };
        Some(FieldType { converter, schema })
    }

    /// The JSON for a value that is not in the log. `None` if Debezium has none for this type.
    pub fn placeholder(&self, field: &FieldType, properties: &Properties) -> Option<Vec<u8>> {
        let (bytes, mut out) = (&properties.placeholder, Buffer::default());
        let text = String::from_utf8_lossy(bytes);
        let string = |out: &mut Buffer, text: &str| _ = Converter::Text.write(out, text);
        let is_bytes = properties.binary_mode == BinaryMode::Bytes;
        let element =
            self.element.as_ref().filter(|element| !(self.is_domain || element.is_domain));
        match (element.map(|element| &*element.name), &field.converter) {
            (Some("text" | "varchar" | "bpchar" | "json" | "jsonb"), _) => {
                list(&mut out, [&*text], string)
            }
            (Some("bytea"), _) if is_bytes => {
                list(&mut out, [bytes], |out, bytes| value::bytes(out, bytes, BinaryMode::Bytes))
            }
            (Some(name @ ("int4" | "int8" | "date")), _) => {
                let is_number =
                    !matches!(properties.time_mode, TimeMode::IsoString | TimeMode::Connect);
                (name != "date" || is_number).then_some(())?;
                list(&mut out, bytes, |out, &byte| integer(out, (byte as i8).into()))
            }
            (Some("uuid"), _) => {
                list(&mut out, [str::from_utf8(&java::name_uuid(bytes)).ok()?], string)
            }
            (_, &Converter::Hstore { is_map }) if !self.is_domain => {
                value::hstore(&mut out, vec![(text.to_string(), Some(text.into()))], is_map)
            }
            (_, Converter::Bytea(_) | Converter::Unknown(_)) if is_bytes => {
                value::bytes(&mut out, bytes, BinaryMode::Bytes)
            }
            (_, Converter::Bytea(mode) | Converter::Unknown(mode)) if *mode != BinaryMode::Hex => {
                return None;
            }
            _ if field.schema.kind() == "string" => string(&mut out, &text),
            _ => return None,
        }
        Some(out.bytes().into())
    }

    fn array_type(&self, delimiter: char, properties: &Properties) -> Option<FieldType> {
        let (name, is_plain) = (&*self.name, self.is_built_in() && !self.is_domain);
        let (converter, schema) = match &self.labels {
            Some(_) if self.is_domain => (Converter::Text, enum_schema(&[])),
            _ if self.is_domain => unknown(properties)?,
            _ if is_plain && NO_ARRAYS.contains(&name) => return None,
            _ => self.field_type(properties).map(|field| (field.converter, field.schema))?,
        };
        if is_plain && name == "bit" {
            return Some(FieldType { converter: Converter::Lossy(None), schema });
        }
        let takes_nulls = match converter {
            Converter::Unknown(_)
            | Converter::Lossy(_)
            | Converter::Vector
            | Converter::SparseVector => false,
            _ => self.labels.is_none() && !matches!(name, "tsvector" | "isbn"),
        };
        let converter = match converter {
            Converter::Shape(_) | Converter::Lossy(_) if is_plain => Converter::Lossy(None),
            element => Converter::Array { element: element.into(), delimiter, takes_nulls },
        };
        Some(FieldType { converter, schema: Schema::array(&schema, takes_nulls) })
    }

    fn built_in(&self, properties: &Properties) -> Option<(Converter, Schema)> {
        let (plain, logical, mode) = (Schema::of, Schema::logical, properties.decimal_mode);
        let declared = u32::try_from(self.modifier).ok();
        let shape = |shape: Shape| (Converter::Shape(shape), shape.schema());
        let empty = |kind| (Converter::Lossy(Some("[]")), Schema::array(&plain(kind), false));
        Some(match &*self.name {
            "bool" => (Converter::Boolean, plain("boolean")),
            "int2" => (Converter::Integer, plain("int16")),
            "int4" => (Converter::Integer, plain("int32")),
            "int8" | "oid" => (Converter::Integer, plain("int64")),
            "float4" => (Converter::Float, plain("float")),
            "float8" => (Converter::Float, plain("double")),
            "numeric" => numeric(declared, mode),
            "money" => (Converter::Money(mode), decimal_schema(mode, &[("scale", "2")])),
            "text" | "varchar" | "bpchar" | "char" | "name" | "inet" | "cidr" | "macaddr"
            | "macaddr8" | "int4range" | "int8range" | "numrange" | "daterange" | "tsrange"
            | "tstzrange" => (Converter::Text, plain("string")),
            "uuid" => (Converter::Text, logical("string", "data.Uuid")),
            "json" | "jsonb" => (Converter::Text, logical("string", "data.Json")),
            "xml" => (Converter::Text, logical("string", "data.Xml")),
            "tsvector" => (Converter::Text, logical("string", "data.Tsvector")),
            "bytea" => (Converter::Bytea(properties.binary_mode), binary_schema(properties)),
            "bit" | "varbit" if declared == Some(1) => (Converter::Boolean, plain("boolean")),
            "bit" | "varbit" => {
                let length = declared.unwrap_or(i32::MAX as u32).to_string();
                (Converter::Bits, logical("bytes", "data.Bits").parameters(&[("length", &length)]))
            }
            "date" => date(properties.time_mode),
            "time" => time(properties.time_mode, declared.unwrap_or(6)),
            "timestamp" => timestamp(properties.time_mode, declared.unwrap_or(6)),
            "timestamptz" => (
                Converter::ZonedTimestamp(declared.unwrap_or(6)),
                logical("string", "time.ZonedTimestamp"),
            ),
            "timetz" => (Converter::ZonedTime, logical("string", "time.ZonedTime")),
            "interval" => match properties.has_interval_strings {
                true => (Converter::Interval { is_iso: true }, logical("string", "time.Interval")),
                false => {
                    (Converter::Interval { is_iso: false }, logical("int64", "time.MicroDuration"))
                }
            },
            "point" => shape(Shape::Point),
            "line" => shape(Shape::Line),
            "circle" => shape(Shape::Circle),
            "lseg" => shape(Shape::Segment),
            "path" => shape(Shape::Path),
            "box" => shape(Shape::Box),
            "polygon" => shape(Shape::Polygon),
            "int2vector" => empty("int16"),
            "oidvector" => empty("int64"),
            _ => return None,
        })
    }

    /// These have no fixed OID, so Debezium knows them by name.
    fn of_extension(&self, properties: &Properties) -> Option<(Converter, Schema)> {
        let (string, is_map) = (Schema::of("string"), properties.has_hstore_maps);
        let vector = |kind, name| Schema::array(&Schema::of(kind), false).versioned(name, 1);
        Some(match &*self.name {
            "citext" | "isbn" => (Converter::Text, string),
            "ltree" => (Converter::Text, Schema::logical("string", "data.Ltree")),
            "hstore" if is_map => {
                (Converter::Hstore { is_map }, Schema::map(&string, &string, true))
            }
            "hstore" => (Converter::Hstore { is_map }, Schema::logical("string", "data.Json")),
            "geometry" => (Converter::Shape(Shape::Geometry), Shape::Geometry.schema()),
            "geography" => (Converter::Shape(Shape::Geography), Shape::Geography.schema()),
            "vector" => (Converter::Vector, vector("double", "io.debezium.data.DoubleVector")),
            "halfvec" => (Converter::Vector, vector("float", "io.debezium.data.FloatVector")),
            "sparsevec" => {
                let index = Schema::of("int16");
                let values = Schema::map(&index, &Schema::of("double"), false).required("vector");
                let schema = Schema::structure(&[index.required("dimensions"), values]);
                let name = "io.debezium.data.SparseDoubleVector";
                (Converter::SparseVector, schema.versioned(name, 1).doc("Sparse double vector"))
            }
            _ => return None,
        })
    }
}

pub fn binary_schema(properties: &Properties) -> Schema {
    Schema::of(if properties.binary_mode == BinaryMode::Bytes { "bytes" } else { "string" })
}

pub fn enum_schema(labels: &[String]) -> Schema {
    Schema::logical("string", "data.Enum").parameters(&[("allowed", &labels.join(","))])
}

fn unknown(properties: &Properties) -> Option<(Converter, Schema)> {
    let converter = Converter::Unknown(properties.binary_mode);
    properties.includes_unknown.then(|| (converter, binary_schema(properties)))
}

fn numeric(modifier: Option<u32>, mode: DecimalMode) -> (Converter, Schema) {
    const VARHDRSZ: u32 = 4;
    let Some(packed) = modifier.and_then(|modifier| modifier.checked_sub(VARHDRSZ)) else {
        let fields = [Schema::of("int32").required("scale"), Schema::of("bytes").required("value")];
        let schema = match mode {
            DecimalMode::Precise => Schema::structure(&fields)
                .versioned("io.debezium.data.VariableScaleDecimal", 1)
                .doc("Variable scaled decimal"),
            _ => decimal_schema(mode, &[]),
        };
        return (Converter::Decimal(mode, None), schema);
    };
    let (precision, scale) = ((packed >> 16).to_string(), packed as u16);
    let parameters = [("scale", &*scale.to_string()), ("connect.decimal.precision", &precision)];
    (Converter::Decimal(mode, Some(scale)), decimal_schema(mode, &parameters))
}

fn decimal_schema(mode: DecimalMode, parameters: &[(&str, &str)]) -> Schema {
    match mode {
        DecimalMode::Precise => Schema::connect("bytes", "Decimal").parameters(parameters),
        DecimalMode::Double => Schema::of("double"),
        DecimalMode::String => Schema::of("string"),
    }
}

fn date(mode: TimeMode) -> (Converter, Schema) {
    let schema = match mode {
        TimeMode::IsoString => Schema::logical("string", "time.IsoDate"),
        TimeMode::Connect => Schema::connect("int32", "Date"),
        _ => Schema::logical("int32", "time.Date"),
    };
    (Converter::Date { is_iso: mode == TimeMode::IsoString }, schema)
}

fn time(mode: TimeMode, decimals: u32) -> (Converter, Schema) {
    let unit = if mode == TimeMode::AdaptiveTimeMicroseconds {
        Unit::Micros
    } else {
        unit(mode, decimals)
    };
    (Converter::Time(unit), temporal_schema(mode, unit, "Time", "int32"))
}

fn timestamp(mode: TimeMode, decimals: u32) -> (Converter, Schema) {
    let unit = unit(mode, decimals);
    (Converter::Timestamp(unit), temporal_schema(mode, unit, "Timestamp", "int64"))
}

fn unit(mode: TimeMode, decimals: u32) -> Unit {
    match mode {
        TimeMode::Adaptive | TimeMode::AdaptiveTimeMicroseconds if decimals <= 3 => Unit::Millis,
        TimeMode::Connect => Unit::Millis,
        TimeMode::IsoString => Unit::Iso,
        TimeMode::Nanoseconds => Unit::Nanos,
        _ => Unit::Micros,
    }
}

/// `kind` is for milliseconds.
fn temporal_schema(mode: TimeMode, unit: Unit, name: &str, kind: &'static str) -> Schema {
    match unit {
        _ if mode == TimeMode::Connect => Schema::connect(kind, name),
        Unit::Millis => Schema::logical(kind, &format!("time.{name}")),
        Unit::Micros => Schema::logical("int64", &format!("time.Micro{name}")),
        Unit::Nanos => Schema::logical("int64", &format!("time.Nano{name}")),
        Unit::Iso => Schema::logical("string", &format!("time.Iso{name}")),
    }
}
