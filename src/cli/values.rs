//! Tags and the first values of cells, as JSON. Nothing here unpickles.

use serde_json::{Value, json};

use crate::{DType, Element, Tag, Tags, bf16, f16};

/// Enough for the first values of any dtype.
pub(super) const FIRST_BYTES: u64 = 128;
const FIRST_VALUES: usize = 8;

pub(super) fn tags_json(tags: &Tags) -> Value {
    let value = |tag: &Tag| match tag {
        Tag::Bool(flag) => json!(flag),
        Tag::Int(whole) => json!(whole),
        Tag::Float(number) => real(*number),
        Tag::Text(text) => json!(text),
        Tag::Bytes(bytes) => json!({ "opaque_bytes": bytes.len() }),
        _ => Value::Null,
    };
    tags.iter().map(|(name, tag)| (name.as_str(), value(tag))).collect()
}

/// JSON has no number for infinity or NaN.
fn real(number: f64) -> Value {
    if number.is_finite() { json!(number) } else { json!(number.to_string()) }
}

/// With no more digits than it has.
fn single(number: f32) -> Value {
    real(number.to_string().parse().unwrap_or(number.into()))
}

/// The numbers at the front of `bytes`, or else those bytes as escaped text.
pub(super) fn first_values(element: &Element, bytes: &[u8]) -> Value {
    macro_rules! read {
        ($type:ty, $show:expr) => {{
            let values = bytes.as_chunks().0.iter().take(FIRST_VALUES);
            values.map(|&value| <$type>::from_le_bytes(value)).map($show).collect()
        }};
    }
    match element.dtype() {
        Some(DType::Bool) => read!(u8, |flag| flag != 0),
        Some(DType::U8) => read!(u8, Value::from),
        Some(DType::U16) => read!(u16, Value::from),
        Some(DType::U32) => read!(u32, Value::from),
        Some(DType::U64) => read!(u64, Value::from),
        Some(DType::I8) => read!(i8, Value::from),
        Some(DType::I16) => read!(i16, Value::from),
        Some(DType::I32) => read!(i32, Value::from),
        Some(DType::I64) => read!(i64, Value::from),
        Some(DType::F16) => read!(f16, |number| single(number.into())),
        Some(DType::BF16) => read!(bf16, |number| single(number.into())),
        Some(DType::F32) => read!(f32, single),
        Some(DType::F64) => read!(f64, real),
        _ => {
            let front = &bytes[..bytes.len().min(48)];
            json!(
                str::from_utf8(front).map_or_else(|_| front.escape_ascii().to_string(), Into::into)
            )
        }
    }
}
