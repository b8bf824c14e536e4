//! Bytes as text.

use hex_simd::{AsOut, AsciiCase};

use crate::json::Buffer;

#[inline(always)]
pub fn bytes_at<const N: usize>(data: &[u8], offset: usize) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.copy_from_slice(&data[offset..offset + N]);
    bytes
}

pub fn hex(out: &mut Buffer, bytes: &[u8]) {
    out.lend(bytes.len() * 2, |room| {
        hex_simd::encode(bytes, room.as_out(), AsciiCase::Lower).len()
    });
}

pub fn base64(out: &mut Buffer, bytes: &[u8]) {
    let alphabet = base64_simd::STANDARD;
    out.lend(alphabet.encoded_length(bytes.len()), |room| {
        alphabet.encode(bytes, room.as_out()).len()
    });
}

#[inline(always)]
pub fn uuid(window: &mut [u8; 36], bytes: [u8; 16]) -> usize {
    let mut digits = [0; 32];
    let _ = hex_simd::encode(&bytes, digits[..].as_out(), AsciiCase::Lower);
    *window = [b'-'; 36];
    for (dashes, group) in [0..8, 8..12, 12..16, 16..20, 20..32].into_iter().enumerate() {
        window[group.start + dashes..group.end + dashes].copy_from_slice(&digits[group]);
    }
    window.len()
}
