//! Values as the server stores them.

use pgrx::pg_sys::{self, Datum};
use walfeed_core::value::binary::bytes_at;
use walfeed_core::value::pglz;

use crate::pg::{c_bytes, text_datum, until_nul, varlena_bytes};

const VARLENA: i16 = -1;
/// The value ends in a NUL. `cstring` cannot be stored, but a base type can be made like it.
const C_STRING: i16 = -2;

/// `vartag_external`, and the length of each pointer with its header.
const TAG_INDIRECT: u8 = 1;
const TAG_ON_DISK: u8 = 18;
const INDIRECT_LEN: usize = 10;
const ON_DISK_LEN: usize = 18;

/// How a type's values are laid out in a row or an array.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Storage {
    /// `typlen`: positive, or else [`VARLENA`] or [`C_STRING`].
    len: i16,
    /// The alignment, less one.
    align_mask: u8,
    by_value: bool,
}

impl Storage {
    pub fn new(len: i16, align: std::ffi::c_char, by_value: bool) -> Self {
        let align_mask = match align as u8 {
            b'd' => 7,
            b'i' => 3,
            b's' => 1,
            _ => 0,
        };
        Self { len, align_mask, by_value }
    }

    /// The value whose [`Form::bytes`] these are, in the current memory context.
    pub fn datum_of(self, bytes: &[u8]) -> Datum {
        match self.len {
            // Every varlena has the header of a `text`.
            VARLENA => text_datum(bytes),
            _ if self.by_value => Form::Fixed(bytes).datum(self),
            _ => palloc_copy(bytes),
        }
    }

    #[inline(always)]
    pub fn align(self, offset: usize) -> usize {
        let mask = usize::from(self.align_mask);
        (offset + mask) & !mask
    }

    /// Reads the value at or after `offset`, and moves `offset` past it.
    #[inline(always)]
    pub fn read<'a>(self, data: &'a [u8], offset: &mut usize) -> Form<'a> {
        if self.len > 0 {
            let start = self.align(*offset);
            *offset = start + usize::from(self.len.cast_unsigned());
            return Form::Fixed(&data[start..*offset]);
        }
        if self.len == C_STRING {
            // Like a value of fixed length, it has no header.
            let start = *offset;
            *offset += c_string_len(&data[start..]);
            return Form::Fixed(&data[start..*offset]);
        }
        // A one-byte header is never zero and never aligned; padding is always zero.
        let start = if data[*offset] == 0 { self.align(*offset) } else { *offset };
        let form = Form::of_varlena(&data[start..]);
        *offset = start + form.stored().len();
        form
    }

    /// A copy of a datum in its stored form, for [`Storage::read`].
    ///
    /// # Safety
    /// `datum` is a value of this storage.
    pub unsafe fn copy(self, datum: Datum) -> Box<[u8]> {
        if self.by_value {
            return datum.value().to_le_bytes().into();
        }
        // SAFETY: the caller's promise.
        unsafe {
            let len = match self.len {
                VARLENA => pgrx::varlena::varsize_any(datum.cast_mut_ptr()),
                C_STRING => c_bytes(datum.cast_mut_ptr()).len() + 1,
                len => len as usize,
            };
            std::slice::from_raw_parts(datum.cast_mut_ptr(), len).into()
        }
    }
}

impl AsRef<Self> for Storage {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// With its NUL.
#[cold]
#[inline(never)]
fn c_string_len(data: &[u8]) -> usize {
    until_nul(data).len() + 1
}

/// Into the current memory context. `None` leaves the value to the server: it is of another method,
/// too long for the slack, or damaged.
fn decompress_pglz(stored: &[u8]) -> Option<&[u8]> {
    const MAX_ALLOC_SIZE: usize = (1 << 30) - 1;
    // The method is in the top two bits of the length, and pglz's is zero.
    let len = u32::from_le_bytes(bytes_at(stored, 4)) as usize;
    let room = Some(len + pglz::SLACK).filter(|&room| room <= MAX_ALLOC_SIZE)?;
    // SAFETY: that many zeroed bytes, which last as long as any detoasted value.
    let out = unsafe { std::slice::from_raw_parts_mut(pg_sys::palloc0(room).cast(), room) };
    pglz::decompress(&stored[8..], out).map(|()| &out[..len])
}

/// A value's stored bytes, header included. The form is decided once, from the type's storage and
/// then the header: a value of fixed length may hold any bytes, so nothing else may look for one.
///
/// Detoasting allocates in the current memory context, so `'a` must end before that is reset.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    /// No header.
    Fixed(&'a [u8]),
    /// A header of one byte.
    Short(&'a [u8]),
    /// A header of four bytes.
    Long(&'a [u8]),
    Compressed(&'a [u8]),
    /// A TOAST pointer. It may be followed only under a snapshot that keeps the value on disk.
    OnDisk(&'a [u8]),
    /// A pointer to a value that `ReorderBufferToastReplace` put together from the log's chunks.
    Indirect(&'a [u8]),
}

impl<'a> Form<'a> {
    /// The varlena that `data` starts with.
    #[inline(always)]
    pub fn of_varlena(data: &'a [u8]) -> Self {
        match data[0] {
            1 => {
                std::hint::cold_path();
                match data[1] {
                    TAG_ON_DISK => Self::OnDisk(&data[..ON_DISK_LEN]),
                    TAG_INDIRECT => Self::Indirect(&data[..INDIRECT_LEN]),
                    _ => unreachable!("a row holds no pointer to an expanded value"),
                }
            }
            short if short & 1 == 1 => Self::Short(&data[..usize::from(short >> 1)]),
            long => {
                let stored = &data[..u32::from_le_bytes(bytes_at(data, 0)) as usize >> 2];
                if long & 2 == 0 { Self::Long(stored) } else { Self::Compressed(stored) }
            }
        }
    }

    #[inline(always)]
    fn stored(self) -> &'a [u8] {
        use Form::*;
        let (Fixed(stored) | Short(stored) | Long(stored) | Compressed(stored) | OnDisk(stored)
        | Indirect(stored)) = self;
        stored
    }

    /// The bytes of a type whose length is `N`.
    #[inline(always)]
    pub fn fixed<const N: usize>(self) -> [u8; N] {
        bytes_at(self.stored(), 0)
    }

    /// The value's bytes, detoasted and without a header.
    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        match *self {
            Self::Short(stored) => &stored[1..],
            _ => self.bytes_unless_short(),
        }
    }

    #[inline(never)]
    fn bytes_unless_short(&self) -> &'a [u8] {
        match *self {
            Self::Fixed(stored) => stored,
            Self::Short(stored) => &stored[1..],
            Self::Long(stored) => &stored[4..],
            Self::Indirect(pointer) => Self::target(pointer).bytes(),
            Self::Compressed(stored) if let Some(bytes) = decompress_pglz(stored) => bytes,
            // SAFETY: it is a whole varlena, and the result has a plain header of four bytes.
            Self::Compressed(_) | Self::OnDisk(_) => unsafe {
                &varlena_bytes(pg_sys::detoast_attr(self.pointer().cast_mut_ptr()))[4..]
            },
        }
    }

    fn target(indirect: &'a [u8]) -> Self {
        // SAFETY: the server made the pointer, to a whole value that lasts as long as the change.
        Self::of_varlena(unsafe { varlena_bytes(usize::from_le_bytes(bytes_at(indirect, 2)) as _) })
    }

    /// The length of [`Form::bytes`], without detoasting. `None` for a type of fixed length.
    pub fn variable_len(self) -> Option<usize> {
        const SIZE_BITS: u32 = (1 << 30) - 1;
        let word = |stored, offset| u32::from_le_bytes(bytes_at(stored, offset));
        match self {
            Self::Fixed(_) => None,
            Self::Short(_) | Self::Long(_) => Some(self.bytes().len()),
            Self::Compressed(stored) => Some((word(stored, 4) & SIZE_BITS) as usize),
            Self::OnDisk(pointer) => Some(word(pointer, 2) as usize - 4),
            Self::Indirect(pointer) => Self::target(pointer).variable_len(),
        }
    }

    /// The value as the server's functions take it.
    #[inline]
    pub fn datum(self, storage: Storage) -> Datum {
        if !storage.by_value {
            return self.pointer();
        }
        Datum::from(match self.stored().len() {
            1 => i64::from(i8::from_le_bytes(self.fixed())),
            2 => i64::from(i16::from_le_bytes(self.fixed())),
            4 => i64::from(i32::from_le_bytes(self.fixed())),
            _ => i64::from_le_bytes(self.fixed()),
        })
    }

    /// Inside a container with a one-byte header nothing is aligned, so this may have to copy.
    fn pointer(self) -> Datum {
        let address = self.stored().as_ptr();
        if matches!(self, Self::Short(_)) || address.cast::<u64>().is_aligned() {
            return Datum::from(address);
        }
        palloc_copy(self.stored())
    }
}

fn palloc_copy(bytes: &[u8]) -> Datum {
    // SAFETY: the copy is as long as the value, and the server aligns what it allocates.
    unsafe {
        let copy = pg_sys::palloc(bytes.len()).cast::<u8>();
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        Datum::from(copy)
    }
}
