//! Decompressing pglz. The server's `pglz_decompress` calls `memcpy` for each match, and most are a
//! few bytes long. This copies a fixed size instead, and lets the next item overwrite the excess.
//!
//! A control byte tells for each of the next eight items, from its lowest bit up, whether it is a
//! literal byte or a match. A match is 4 bits of length and 12 of distance, with one more byte of
//! length if those 4 are all set.

const STEP: usize = 32;

/// How much longer than the value the room for it must be.
pub const SLACK: usize = STEP;

/// Fills all of `out` but its last [`SLACK`] bytes. `None` if `source` does not come to just that.
pub fn decompress(mut source: &[u8], out: &mut [u8]) -> Option<()> {
    let mut at = 0;
    while let Some((&control, items)) = source.split_first() {
        source = items;
        // The ninth bit marks the end of the group.
        let mut control = u32::from(control) | 1 << 8;
        loop {
            let literals = (control.trailing_zeros() as usize).min(source.len());
            match (source.first_chunk::<8>(), out.get_mut(at..at + 8)?) {
                (Some(bytes), to) => to.copy_from_slice(bytes),
                (None, to) => to[..source.len()].copy_from_slice(source),
            }
            (source, at, control) = (&source[literals..], at + literals, control >> literals >> 1);
            if control == 0 || source.is_empty() {
                break;
            }
            let (&[first, second], rest) = source.split_first_chunk()?;
            let distance = usize::from(first >> 4) << 8 | usize::from(second);
            let (more, rest) = match first & 15 {
                15 => rest.split_first()?,
                _ => (&0, rest),
            };
            let len = usize::from(first & 15) + 3 + usize::from(*more);
            repeat(out.get_mut(at.checked_sub(distance)?..at + len + SLACK)?, distance, len)?;
            (source, at) = (rest, at + len);
        }
    }
    (at + SLACK == out.len()).then_some(())
}

/// Continues the first `distance` bytes of `run` for at least `len` more.
#[inline(always)]
fn repeat(run: &mut [u8], mut distance: usize, len: usize) -> Option<()> {
    let end = distance + len;
    // While the pattern is shorter than a step, each copy doubles it.
    while distance < STEP.min(end) {
        if distance == 0 {
            return None;
        }
        run.copy_within(..STEP, distance);
        distance *= 2;
    }
    let mut from = 0;
    while from + distance < end {
        run.copy_within(from..from + STEP, from + distance);
        from += STEP;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decompressed(source: &[u8], len: usize) -> Option<Vec<u8>> {
        let mut out = vec![0xEE; len + SLACK];
        decompress(source, &mut out).map(|()| out[..len].to_vec())
    }

    #[test]
    fn a_match_of_any_length_and_distance_repeats_what_came_before() {
        let step = if cfg!(miri) { 37 } else { 1 };
        for distance in (1..70_usize).step_by(step).chain([255, 256, 4095]) {
            for len in (3..=273_usize).step_by(step) {
                let mut expected: Vec<u8> = (0..distance).map(|at| (at % 251) as u8).collect();
                let (whole, rest) = expected.as_chunks::<8>();
                let mut source =
                    Vec::from_iter(whole.iter().flat_map(|each| [&[0], &each[..]].concat()));
                source.push(1 << rest.len());
                source.extend(rest);
                source.extend([((distance >> 8) << 4 | (len - 3).min(15)) as u8, distance as u8]);
                source.extend(len.checked_sub(18).map(|more| more as u8));
                (0..len).for_each(|at| expected.push(expected[at]));
                assert_eq!(
                    decompressed(&source, expected.len()),
                    Some(expected),
                    "{distance} {len}"
                );
            }
        }
    }

    #[test]
    fn damaged_input_is_refused() {
        assert_eq!(decompressed(&[2, b'a', 0, 1], 4), Some(b"aaaa".to_vec()));
        for (source, len) in [
            (&[2, b'a', 0, 1][..], 3),
            (&[2, b'a', 0, 1], 5),
            (&[2, b'a', 0, 0], 4),
            (&[2, b'a', 0, 2], 4),
            (&[2, b'a', 0], 4),
            (&[2, b'a', 15, 1], 19),
        ] {
            assert_eq!(decompressed(source, len), None, "{source:?} {len}");
        }
    }
}
