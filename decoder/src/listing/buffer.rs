//! Output that is put together from many short pieces.

/// The widest copy that compiles to a few moves instead of a call.
pub(super) const CHUNK: usize = 32;

/// Bytes to be written. Short pieces are copied at a fixed width and then cut to length.
#[derive(Clone, Debug, Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    length: usize,
}

/// The eight decimal digits of `number`, first digit in the lowest byte, without their ASCII offset.
#[inline(always)]
fn digits(number: u64) -> u64 {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let high = (fours * 10_486) >> 20 & 0x7f_0000_007f;
    let twos = high | (fours - high * 100) << 16;
    let high = (twos * 103) >> 10 & 0x000f_000f_000f_000f;
    high | (twos - high * 10) << 8
}

const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
const EIGHT_DIGITS: u64 = 100_000_000;

impl Buffer {
    /// What has been put.
    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// How many bytes that is.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.length
    }

    /// Starts again.
    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Appends `bytes`. This is fastest when their length is a constant.
    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) {
        self.put_first(bytes, bytes.len());
    }

    /// Appends the first `length` of `bytes`, by copying them all.
    #[inline(always)]
    pub(crate) fn put_first(&mut self, bytes: &[u8], length: usize) {
        let start = self.length;
        match (self.bytes.get_mut(start..)).and_then(|free| free.get_mut(..bytes.len())) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.grow_by(bytes),
        }
        self.length = start + length;
    }

    /// Overwrites bytes that have been put.
    #[inline(always)]
    pub(crate) fn replace<const N: usize>(&mut self, position: usize, bytes: [u8; N]) {
        self.bytes[position..][..N].copy_from_slice(&bytes);
    }

    #[cold]
    #[inline(never)]
    fn grow_by(&mut self, bytes: &[u8]) {
        self.bytes.truncate(self.length);
        self.bytes.extend(bytes);
        self.bytes.resize(self.bytes.len() * 2, 0);
    }

    /// Appends spaces up to `column`, at most 32, and at least one.
    #[inline(always)]
    pub(crate) fn pad_to(&mut self, column: usize) {
        let spaces = column.saturating_sub(self.length).clamp(1, CHUNK);
        self.put_first(&[b' '; CHUNK], spaces);
    }

    /// Appends `number` in decimal.
    #[inline(never)]
    pub fn decimal(&mut self, number: u64) {
        if number < EIGHT_DIGITS {
            self.leading_digits(number);
        } else {
            self.long_decimal(number);
        }
    }

    fn long_decimal(&mut self, number: u64) {
        self.decimal(number / EIGHT_DIGITS);
        self.last_digits(number % EIGHT_DIGITS, 8);
    }

    #[inline(always)]
    fn leading_digits(&mut self, number: u64) {
        let digits = digits(number);
        let zeros = (digits | 1 << 56).trailing_zeros() / 8;
        let text = (digits + ZEROS) >> (zeros * 8);
        self.put_first(&text.to_le_bytes(), 8 - zeros as usize);
    }

    /// Appends exactly `count` digits, 1 to 8, of a `number` that has no more.
    #[inline(always)]
    pub(super) fn last_digits(&mut self, number: u64, count: usize) {
        let text = (digits(number) + ZEROS) >> ((8 - count) * 8);
        self.put_first(&text.to_le_bytes(), count);
    }

    /// Appends `number` in decimal, with its sign if it is negative.
    #[inline]
    pub fn signed(&mut self, number: i32) {
        self.put_first(b"-", usize::from(number < 0));
        self.decimal(number.unsigned_abs().into());
    }

    /// Appends `number` as `0x1f`.
    #[inline]
    pub fn hex(&mut self, number: u32) {
        self.put(b"0x");
        for nibble in (0..=(number | 1).ilog2() / 4).rev() {
            self.put(&[b"0123456789abcdef"[(number >> (nibble * 4)) as usize & 15]]);
        }
    }
}
