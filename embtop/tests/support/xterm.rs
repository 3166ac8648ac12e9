//! xterm's fixed colours.

/// Colour `index`, from 16 up: a cube of six levels, then a ramp of greys.
pub fn rgb(index: u8) -> [u8; 3] {
    match index.checked_sub(232) {
        Some(step) => [8 + 10 * step; 3],
        None => [36, 6, 1]
            .map(|place| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / place % 6)]),
    }
}
