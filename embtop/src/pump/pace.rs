//! Holds a replay or the demo to the wall clock, and seeks.

use std::time::{Duration, Instant};

use emb_decoder::capture::{CaptureError, Reader};

use crate::state::State;

const NAP: Duration = Duration::from_millis(20);
/// A source that falls behind catches up on no more than this much wall time.
const MAX_DEBT_NS: f64 = 250e6;
const CHECKPOINTS: u64 = 8;
/// Reading this much again is quicker than the user notices.
const MIN_CHECKPOINT_BYTES: u64 = 8 << 20;

pub struct Pace {
    /// The target time that should have been played by `at`.
    playhead: f64,
    at: Instant,
    /// The seek in progress.
    goal: Option<u64>,
    /// Each with its place in the file.
    checkpoints: Vec<(u64, State)>,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            playhead: 0.0,
            at: Instant::now(),
            goal: None,
            checkpoints: Vec::new(),
        }
    }

    pub fn is_seeking(&self) -> bool {
        self.goal.is_some()
    }

    /// How long to wait before asking again, unless the next piece is due.
    pub fn wait(
        &mut self,
        state: &mut State,
        file: Option<&mut Reader>,
    ) -> Result<Option<Duration>, CaptureError> {
        if let Some(reader) = file {
            self.mark(state, reader);
            self.seek(state, reader)?;
        }
        let passed = std::mem::replace(&mut self.at, Instant::now()).elapsed();
        let elapsed = state.elapsed();
        let Some(playback) = &mut state.playback else {
            return Ok(None);
        };
        if let Some(goal) = self.goal {
            if elapsed < goal && !playback.ended {
                return Ok(None);
            }
            (self.goal, playback.seeking, self.playhead) = (None, None, goal as f64);
            state.touch();
            return Ok(Some(Duration::ZERO));
        }
        if !playback.playing || playback.ended {
            return Ok(Some(NAP));
        }
        self.playhead += passed.as_nanos() as f64 * playback.speed();
        self.playhead = (self.playhead).min(elapsed as f64 + MAX_DEBT_NS * playback.speed());
        Ok((elapsed as f64 > self.playhead).then_some(NAP))
    }

    fn mark(&mut self, state: &State, reader: &Reader) {
        let apart = (reader.length().unwrap_or(0) / CHECKPOINTS).max(MIN_CHECKPOINT_BYTES);
        if (self.checkpoints.last()).is_none_or(|(last, _)| reader.position() >= last + apart) {
            self.checkpoints
                .push((reader.position(), state.checkpoint()));
        }
    }

    /// Takes up a new goal, from the last checkpoint before it if the goal has been passed.
    fn seek(&mut self, state: &mut State, reader: &mut Reader) -> Result<(), CaptureError> {
        let wanted = state.playback.and_then(|playback| playback.seeking);
        if std::mem::replace(&mut self.goal, wanted) != wanted
            && let Some(goal) = wanted.filter(|&goal| goal < state.elapsed())
        {
            let before = (self.checkpoints).partition_point(|(_, state)| state.elapsed() < goal);
            let (position, checkpoint) = &self.checkpoints[before.saturating_sub(1)];
            reader.seek(*position)?;
            state.rewind(checkpoint);
            state
                .playback
                .iter_mut()
                .for_each(|playback| playback.ended = false);
        }
        Ok(())
    }
}
