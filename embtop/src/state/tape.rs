//! The latest inputs as they came, from which a stretch can be saved as a capture.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use emb_decoder::input::Input;
use emb_decoder::model::{Model, Moment, Notice, Observer};

const KEPT_BYTES: usize = 8 << 20;
/// A capture decodes from its first sync, and one comes within this many bytes.
const SYNC_BYTES: usize = 2048;
/// How far before a stretch the kernel's restatement of its state is looked for.
const LEAD_IN_BYTES: usize = 256 << 10;

#[derive(Clone)]
struct Piece {
    input: Arc<Input>,
    /// Where the model stood after it.
    reached: Moment,
    /// A round of restatement ended in it.
    restated: bool,
}

impl Piece {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + size_of::<Input>()
            + match &*self.input {
                Input::Trace(bytes) => bytes.capacity(),
                Input::Log(log) => log.text.len(),
                Input::Snapshot(snapshot) => size_of_val(&snapshot.records[..]),
                _ => 0,
            }
    }

    fn trace_bytes(&self) -> usize {
        match &*self.input {
            Input::Trace(bytes) => bytes.len(),
            _ => 0,
        }
    }
}

#[derive(Clone, Default)]
pub struct Tape {
    pieces: VecDeque<Piece>,
    bytes: usize,
    restated: bool,
}

impl Tape {
    /// Keeps an input that `model` has just taken.
    pub fn push(&mut self, model: &Model, input: Input) {
        // A log's bytes cannot be cut anywhere, so its text is kept.
        if !matches!(input, Input::LogBytes(_) | Input::Log(_)) {
            let restated = std::mem::take(&mut self.restated);
            self.keep(input, model.moment(), restated);
        }
    }

    pub fn all(&self) -> Vec<Arc<Input>> {
        let pieces = self.pieces.iter();
        pieces.map(|piece| piece.input.clone()).collect()
    }

    /// The inputs that cover `span`, from a restatement before it, or the last `most` bytes of them.
    pub fn excerpt(&self, span: &RangeInclusive<Moment>, most: usize) -> Vec<Arc<Input>> {
        let pieces = &self.pieces;
        let first = pieces.partition_point(|piece| piece.reached < *span.start());
        let last = pieces.partition_point(|piece| piece.reached < *span.end());
        let end = pieces.len().min(last + 1);

        // Between the ends of two rounds lies a whole one.
        let (mut start, mut rounds, mut lead_in, mut past_rounds) = (first, 0, 0, 0);
        while start > 0 && past_rounds < SYNC_BYTES && lead_in < LEAD_IN_BYTES {
            start -= 1;
            lead_in += pieces[start].bytes();
            past_rounds += pieces[start].trace_bytes() * usize::from(rounds >= 2);
            rounds += usize::from(pieces[start].restated);
        }

        let mut bytes = 0;
        let fits = pieces.range(start..end).rev().take_while(|piece| {
            bytes += piece.bytes();
            bytes <= most
        });
        let start = end - fits.count();
        let kept = pieces.range(start..end);
        kept.map(|piece| piece.input.clone()).collect()
    }

    fn keep(&mut self, input: Input, reached: Moment, restated: bool) {
        let piece = Piece {
            input: Arc::new(input),
            reached,
            restated,
        };
        self.bytes += piece.bytes();
        self.pieces.push_back(piece);
        while self.bytes > KEPT_BYTES
            && let Some(oldest) = self.pieces.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
    }
}

impl Observer for Tape {
    fn notice(&mut self, _: &Model, notice: &Notice<'_>) {
        match *notice {
            Notice::Restated => self.restated = true,
            Notice::Log { log, .. } => {
                let reached = self.pieces.back().map(|piece| piece.reached);
                self.keep(Input::Log(log.clone()), reached.unwrap_or_default(), false);
            }
            _ => {}
        }
    }
}
