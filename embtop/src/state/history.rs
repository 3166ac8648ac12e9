//! The latest events, logs and gaps, in blocks that an excerpt or a paused screen shares.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use emb_decoder::model::{Boot, Context, ItemIx, Model, Moment, Notice, Observer, Step};
use emb_decoder::symbols::Log;

const BLOCK_ROWS: usize = 1024;
const KEPT_ROWS: usize = 128 * BLOCK_ROWS;
/// Logs and notices are rare and precious, so this many outlive the events around them.
const KEPT_NOTES: usize = 8 * BLOCK_ROWS;
const MAX_LOG_BYTES: usize = 1024;

/// Moves a [`Moment`] within its boot.
pub trait Shift {
    fn plus(self, ns: i64) -> Self;
}

impl Shift for Moment {
    fn plus(self, ns: i64) -> Self {
        Self {
            time_ns: self.time_ns.saturating_add_signed(ns),
            ..self
        }
    }
}

#[derive(Clone)]
pub struct Row {
    /// Its place among all rows.
    pub number: u64,
    pub time: u64,
    /// Who runs from here on.
    pub running: Context,
    pub entry: Entry,
}

#[derive(Clone)]
pub enum Entry {
    Event(Step),
    Log(Arc<(Option<u64>, Log)>),
    Notice(Notice<'static>),
    /// Only who runs has changed: the trace has lost track of that, or found it again.
    Handover,
}

/// Consecutive rows of one boot. No block in an [`Excerpt`] is empty.
#[derive(Clone, Default)]
pub struct Block {
    /// Counted from 1.
    pub ordinal: u64,
    pub boot: Boot,
    pub rows: Vec<Row>,
}

impl Block {
    pub fn moment(&self, row: &Row) -> Moment {
        Moment {
            boot: self.ordinal,
            time_ns: row.time,
        }
    }

    pub fn start(&self) -> Moment {
        self.moment(&self.rows[0])
    }
}

#[derive(Clone, Default)]
pub struct History {
    /// What is left of older blocks: their logs and notices.
    notes: VecDeque<Arc<Block>>,
    note_rows: usize,
    sealed: VecDeque<Arc<Block>>,
    sealed_rows: usize,
    open: Block,
    next_number: u64,
    /// The latest time that the trace is known to cover.
    covered: u64,
    running: Context,
}

/// A part of the history, which stays as it is while the trace goes on.
#[derive(Clone, Default)]
pub struct Excerpt {
    /// The logs and notices from before `blocks`.
    pub notes: Vec<Arc<Block>>,
    pub blocks: Vec<Arc<Block>>,
    pub end: Moment,
    /// The work that had yet to end there.
    pub unfinished: Vec<Unfinished>,
}

#[derive(Clone, Copy)]
pub struct Unfinished {
    pub item: ItemIx,
    /// When it was submitted, or if `started`, when it started.
    pub since: u64,
    pub started: bool,
}

impl Excerpt {
    pub fn start(&self) -> Moment {
        self.blocks.first().map_or(self.end, |block| block.start())
    }

    pub fn covers(&self, moment: Moment) -> bool {
        !self.blocks.is_empty() && (self.start()..=self.end).contains(&moment)
    }

    /// Only the blocks that cover `span`, or the last of them that have about `most` rows.
    pub fn around(mut self, span: &RangeInclusive<Moment>, most: usize) -> Self {
        let blocks = &mut self.blocks;
        let end = blocks.partition_point(|block| block.start() <= *span.end());
        if let Some(next) = blocks.drain(end..).next() {
            self.end = next.start();
        }
        let first = blocks.partition_point(|block| block.start() < *span.start());
        let mut rows = 0;
        let kept = blocks[first.saturating_sub(1)..]
            .iter()
            .rev()
            .take_while(|block| {
                rows += block.rows.len();
                rows - block.rows.len() < most
            });
        blocks.drain(..end - kept.count());
        self.notes = Vec::new();
        self
    }
}

impl History {
    /// All that is kept, up to where `model` stands.
    pub fn excerpt(&self, model: &Model) -> Excerpt {
        let open = (!self.open.rows.is_empty()).then(|| Arc::new(self.open.clone()));
        let unfinished = model.queues().flat_map(|(_, thread)| {
            let running = (thread.queue.running.flatten()).map(|run| (run.item, run.since, true));
            let pending = thread.queue.pending();
            (running.into_iter()).chain(pending.map(|submit| (submit.item, submit.time, false)))
        });
        let unfinished = unfinished.filter_map(|(item, since, started)| {
            Some(Unfinished {
                item,
                since: since?,
                started,
            })
        });
        Excerpt {
            notes: self.notes.iter().cloned().collect(),
            blocks: self.sealed.iter().cloned().chain(open).collect(),
            end: model.moment(),
            unfinished: unfinished.collect(),
        }
    }

    /// Drops the sealed blocks.
    pub fn forget(&mut self) {
        (self.sealed, self.sealed_rows) = (VecDeque::new(), 0);
    }

    #[inline]
    fn push(&mut self, time: u64, running: Context, entry: Entry) {
        if self.open.rows.len() == BLOCK_ROWS {
            self.seal();
        }
        // Rows stay in order even if the target's clock runs backwards.
        (self.covered, self.running) = (time.max(self.covered), running);
        self.open.rows.push(Row {
            number: self.next_number,
            time: self.covered,
            running,
            entry,
        });
        self.next_number += 1;
    }

    #[cold]
    fn seal(&mut self) {
        if self.open.rows.is_empty() {
            return;
        }
        let mut rows = std::mem::replace(&mut self.open.rows, Vec::with_capacity(BLOCK_ROWS));
        rows.shrink_to_fit();
        self.sealed_rows += rows.len();
        self.sealed.push_back(Arc::new(Block { rows, ..self.open }));
        while self.sealed_rows > KEPT_ROWS
            && let Some(oldest) = self.sealed.pop_front()
        {
            self.sealed_rows -= oldest.rows.len();
            self.keep_notes(&oldest);
        }
    }

    fn keep_notes(&mut self, block: &Block) {
        let is_note = |row: &&Row| matches!(row.entry, Entry::Log(_) | Entry::Notice(_));
        let rows: Vec<Row> = block.rows.iter().filter(is_note).cloned().collect();
        if !rows.is_empty() {
            self.note_rows += rows.len();
            self.notes.push_back(Arc::new(Block { rows, ..*block }));
        }
        while self.note_rows > KEPT_NOTES
            && let Some(oldest) = self.notes.pop_front()
        {
            self.note_rows -= oldest.rows.len();
        }
    }
}

impl Observer for History {
    #[inline]
    fn advance(&mut self, model: &Model, _: u64) {
        self.covered = model.now().max(self.covered);
    }

    fn cut(&mut self, _: &Model) {
        if self.open.ordinal > 0 {
            self.push(self.covered, Context::Unknown, Entry::Handover);
        }
    }

    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        let entry = Entry::Notice(match *notice {
            Notice::Restated if self.running != model.context() => {
                return self.push(model.now(), model.context(), Entry::Handover);
            }
            Notice::Restated => return,
            Notice::Log { time, log } => {
                let mut log = log.clone();
                log.text
                    .truncate(log.text.floor_char_boundary(MAX_LOG_BYTES));
                log.text.shrink_to_fit();
                let entry = Entry::Log(Arc::new((time, log)));
                return self.push(self.covered, self.running, entry);
            }
            Notice::Boot => {
                self.seal();
                (self.open.ordinal, self.open.boot) = (model.health().boots, *model.boot());
                self.covered = 0;
                Notice::Boot
            }
            Notice::BeforeAttach(count) => Notice::BeforeAttach(count),
            Notice::Lost {
                count,
                since,
                overflowed,
            } => Notice::Lost {
                count,
                since,
                overflowed,
            },
            Notice::Damage { bytes } => Notice::Damage { bytes },
            Notice::Classes(classes) => Notice::Classes(classes),
            Notice::Halted => Notice::Halted,
            Notice::Resumed => Notice::Resumed,
            Notice::Clock(fault) => Notice::Clock(fault),
        });
        self.push(model.now(), model.context(), entry);
    }

    #[inline]
    fn event(&mut self, model: &Model, step: &Step) {
        self.push(model.now(), model.context(), Entry::Event(*step));
    }
}
