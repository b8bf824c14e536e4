//! Values as the server stores them.

use pgrx::pg_sys::{self, Datum};

const VARLENA: i16 = -1;
/// The value ends in a NUL. `cstring` cannot be stored, but a base type can be made like it.
const C_STRING: i16 = -2;

const TAG_INDIRECT: u8 = 1;
const TAG_ON_DISK: u8 = 18;
const INDIRECT_LEN: usize = 10;
const ON_DISK_LEN: usize = 18;

/// How a type's values are laid out in a row or an array.
#[derive(Clone, Copy)]
pub struct Storage {
    /// `typlen`: positive, or else [`VARLENA`] or [`C_STRING`].
    len: i16,
    /// The alignment, less one.
    align_mask: u8,
    by_value: bool,
}

impl Storage {
    pub(super) fn new(len: i16, align: std::ffi::c_char, by_value: bool) -> Self {
        let align_mask = match align as u8 {
            b'd' => 7,
            b'i' => 3,
            b's' => 1,
            _ => 0,
        };
        Self { len, align_mask, by_value }
    }

    #[inline(always)]
    pub(super) fn align(self, offset: usize) -> usize {
        let mask = usize::from(self.align_mask);
        (offset + mask) & !mask
    }

    /// Reads the value at or after `offset`, and moves `offset` past it.
    #[inline(always)]
    pub(super) fn read<'a>(self, data: &'a [u8], offset: &mut usize) -> Cell<'a> {
        if self.len > 0 {
            let start = self.align(*offset);
            *offset = start + usize::from(self.len.cast_unsigned());
            return Cell::Value(Value { stored: &data[start..*offset], form: Form::Fixed });
        }
        if self.len == C_STRING {
            // Like a value of fixed length, it has no header.
            let start = *offset;
            *offset += c_string_len(&data[start..]);
            return Cell::Value(Value { stored: &data[start..*offset], form: Form::Fixed });
        }
        // A one-byte header is never zero and never aligned; padding is always zero.
        let start = if data[*offset] == 0 { self.align(*offset) } else { *offset };
        let value = Value::variable(&data[start..]);
        *offset = start + value.stored.len();
        match (value.form, value.stored.first_chunk()) {
            (Form::OnDisk, Some(pointer)) => Cell::OnDisk(Pointer(pointer)),
            _ => Cell::Value(value),
        }
    }

    /// A copy of a datum in its stored form, for [`Storage::read`].
    ///
    /// # Safety
    /// `datum` is a value of this storage.
    pub(super) unsafe fn copy(self, datum: Datum) -> Box<[u8]> {
        if self.by_value {
            return datum.value().to_le_bytes().into();
        }
        // SAFETY: the caller's promise.
        unsafe {
            let len = match self.len {
                VARLENA => pgrx::varlena::varsize_any(datum.cast_mut_ptr()),
                C_STRING => super::c_bytes(datum.cast_mut_ptr()).len() + 1,
                len => len as usize,
            };
            std::slice::from_raw_parts(datum.cast_mut_ptr(), len).into()
        }
    }
}

/// The length and the form of the pointer that `data` starts with.
#[cold]
#[inline(never)]
fn external(data: &[u8]) -> (usize, Form) {
    match data[1] {
        TAG_ON_DISK => (ON_DISK_LEN, Form::OnDisk),
        TAG_INDIRECT => (INDIRECT_LEN, Form::Indirect),
        _ => unreachable!("a row holds no pointer to an expanded value"),
    }
}

/// With its NUL.
#[cold]
#[inline(never)]
fn c_string_len(data: &[u8]) -> usize {
    super::until_nul(data).len() + 1
}

/// One column of one row.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    /// A large value that an update left alone. The log holds only a pointer to it, which must not
    /// be followed: the value may be gone.
    OnDisk(Pointer<'a>),
    Value(Value<'a>),
}

#[derive(Clone, Copy)]
pub struct Pointer<'a>(&'a [u8; ON_DISK_LEN]);

impl<'a> Pointer<'a> {
    /// # Safety
    /// The pointer is from a row that a live snapshot sees, which keeps the value on disk.
    pub(super) unsafe fn follow(self) -> Value<'a> {
        Value { stored: self.0, form: Form::OnDisk }
    }
}

/// Valid for one callback: what it unpacks lies in the callback's scratch memory.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    stored: &'a [u8],
    form: Form,
}

/// What the stored bytes are. It is decided once, from the type's storage and then the header. A
/// value of fixed length has no header and may hold any bytes, so nothing else may look for one.
///
/// For the first three, the number is the length of the header.
#[derive(Clone, Copy, PartialEq)]
#[repr(usize)]
enum Form {
    Fixed = 0,
    Short = 1,
    Long = 4,
    Compressed = 5,
    /// A TOAST pointer.
    OnDisk = 6,
    /// A pointer to a value that the server put together from the log's TOAST chunks.
    Indirect = 7,
}

impl<'a> Value<'a> {
    /// The value of variable length that `data` starts with.
    #[inline(always)]
    fn variable(data: &'a [u8]) -> Self {
        let (len, form) = match data[0] {
            1 => external(data),
            short if short & 1 == 1 => (usize::from(short >> 1), Form::Short),
            long => {
                let len = u32::from_le_bytes(bytes_at(data, 0)) as usize >> 2;
                (len, if long & 2 == 0 { Form::Long } else { Form::Compressed })
            }
        };
        Self { stored: &data[..len], form }
    }

    /// The bytes of a type whose length is `N`.
    #[inline(always)]
    pub fn fixed<const N: usize>(self) -> [u8; N] {
        bytes_at(self.stored, 0)
    }

    /// The value's bytes, uncompressed and without a header.
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        match self.form {
            form @ (Form::Fixed | Form::Short | Form::Long) => &self.stored[form as usize..],
            Form::Compressed | Form::OnDisk | Form::Indirect => self.unpack(),
        }
    }

    #[inline(never)]
    fn unpack(self) -> &'a [u8] {
        // SAFETY: the bytes are a server's value, or a pointer that may be followed. The result has
        // a plain four-byte header, and lasts until the scratch context is reset after the callback.
        unsafe {
            if let Some(target) = self.indirect_target() {
                return target.bytes();
            }
            let plain = pg_sys::detoast_attr(self.pointer().cast_mut_ptr());
            let len = pgrx::varlena::varsize_any(plain);
            &std::slice::from_raw_parts(plain.cast::<u8>(), len)[4..]
        }
    }

    fn indirect_target(self) -> Option<Self> {
        if self.form != Form::Indirect {
            return None;
        }
        let target = usize::from_le_bytes(bytes_at(self.stored, 2)) as *const u8;
        // SAFETY: the server made the pointer, to a whole value that outlives the change.
        let stored = unsafe {
            std::slice::from_raw_parts(target, pgrx::varlena::varsize_any(target.cast()))
        };
        Some(Self::variable(stored))
    }

    /// The length of [`Value::bytes`], without unpacking. `None` for a type of fixed length.
    pub fn variable_len(self) -> Option<usize> {
        const SIZE_BITS: u32 = (1 << 30) - 1;
        let word = |offset| u32::from_le_bytes(bytes_at(self.stored, offset));
        match self.form {
            Form::Fixed => None,
            form @ (Form::Short | Form::Long) => Some(self.stored.len() - form as usize),
            Form::Compressed => Some((word(4) & SIZE_BITS) as usize),
            Form::OnDisk => Some(word(2) as usize - 4),
            Form::Indirect => self.indirect_target()?.variable_len(),
        }
    }

    /// The value as the server's functions take it.
    #[inline]
    pub(super) fn datum(self, storage: Storage) -> Datum {
        if !storage.by_value {
            return self.pointer();
        }
        Datum::from(match self.stored.len() {
            1 => i64::from(i8::from_le_bytes(self.fixed())),
            2 => i64::from(i16::from_le_bytes(self.fixed())),
            4 => i64::from(i32::from_le_bytes(self.fixed())),
            _ => i64::from_le_bytes(self.fixed()),
        })
    }

    /// Inside a container with a one-byte header nothing is aligned, so this may have to copy.
    fn pointer(self) -> Datum {
        let address = self.stored.as_ptr();
        if self.form == Form::Short || address.cast::<u64>().is_aligned() {
            return Datum::from(address);
        }
        // SAFETY: the copy is as long as the value, and the server aligns what it allocates.
        unsafe {
            let copy = pg_sys::palloc(self.stored.len()).cast::<u8>();
            copy.copy_from_nonoverlapping(address, self.stored.len());
            Datum::from(copy)
        }
    }
}

/// The bytes after the header of the uncompressed value that `data` starts with.
#[inline]
pub fn without_header(data: &[u8]) -> &[u8] {
    let value = Value::variable(data);
    &value.stored[value.form as usize..]
}

#[inline(always)]
pub fn bytes_at<const N: usize>(data: &[u8], offset: usize) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.copy_from_slice(&data[offset..offset + N]);
    bytes
}
