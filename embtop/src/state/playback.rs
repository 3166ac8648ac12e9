//! The pace of a source that can be read at will: a replay or the demo.

use emb_decoder::model::Known;

const DOUBLINGS: std::ops::RangeInclusive<i32> = -10..=10;
const SKIPS: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Playback {
    pub playing: bool,
    /// The target time in a capture, once it has been counted. The demo has no length.
    pub length: Option<Known<u64>>,
    /// Where to go at full speed.
    pub seeking: Option<u64>,
    pub ended: bool,
    doublings: i32,
}

impl Playback {
    pub fn new(length: Option<Known<u64>>) -> Self {
        Self {
            playing: true,
            length,
            seeking: None,
            ended: false,
            doublings: 0,
        }
    }

    pub fn speed(&self) -> f64 {
        2f64.powi(self.doublings)
    }

    pub fn change_speed(&mut self, doublings: i32) {
        self.doublings = (self.doublings + doublings).clamp(*DOUBLINGS.start(), *DOUBLINGS.end());
    }

    /// Plays or pauses. At the end it plays from the start again.
    pub fn toggle(&mut self) {
        self.playing = !self.playing || self.ended;
        if self.ended {
            self.seek(0);
        }
    }

    pub fn seek(&mut self, position: u64) {
        self.seeking = Some(position);
    }

    /// Seeks by twentieths of the capture, or by seconds until its length is known.
    pub fn skip(&mut self, position: u64, steps: i64) {
        let step = (self.length.flatten()).map_or(1_000_000_000, |length| length.div_ceil(SKIPS));
        let from = self.seeking.unwrap_or(position);
        self.seek(from.saturating_add_signed(steps * step as i64));
    }
}
