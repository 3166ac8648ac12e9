//! The trace in the formats of other tools.
//!
//! Each format is an [`Observer`] that fills buffers, and its owner writes them out as they fill.

mod csv;
mod ctf;
mod html;
mod perfetto;

pub use csv::Csv;
pub use ctf::Ctf;
pub use html::Html;
pub use perfetto::Perfetto;

use crate::listing::Buffer;
use crate::model::{Model, Moment, Notice, Observer, Step, Woke};
use crate::who::Window;

/// A format that is written as the trace goes by.
pub trait Export: Observer {
    /// The names of its files, if it is a directory.
    const FILES: &[&str] = &[];

    /// What is ready to be written to each file. Clear it once it has been.
    fn ready(&mut self) -> impl Iterator<Item = &mut Buffer>;

    /// The trace has ended.
    fn finish(&mut self, _model: &Model) {}
}

/// Lays the boots of a trace end to end, for formats whose time cannot start again.
#[derive(Clone, Copy, Default)]
struct Axis {
    offset: u64,
    /// The latest time that the trace has covered.
    covered: u64,
}

impl Axis {
    /// The space between two boots.
    const SEAM_NS: u64 = 1_000_000;

    #[inline]
    fn place(&self, time: u64) -> u64 {
        self.offset.saturating_add(time)
    }

    #[inline]
    fn advance(&mut self, model: &Model) {
        self.covered = self.place(model.now());
    }

    /// Time may have jumped, in either direction.
    fn cut(&mut self, model: &Model) {
        if self.place(model.now()) < self.covered {
            self.offset = self.covered.saturating_add(Self::SEAM_NS);
        }
        self.advance(model);
    }
}

/// The part of a trace that lies in a window, for the formats that list events.
pub struct Within<E> {
    export: E,
    window: Window,
    inside: bool,
}

impl<E: Export> Within<E> {
    /// Shows `export` only what is in `window`.
    pub fn new(export: E, window: Window) -> Self {
        Self {
            export,
            window,
            inside: false,
        }
    }

    #[inline]
    fn admits(&mut self, model: &Model) -> bool {
        let inside = self.window.contains(model.moment());
        if inside != self.inside {
            self.inside = inside;
            self.export.cut(model);
        }
        inside
    }
}

impl<E: Export> Observer for Within<E> {
    fn advance(&mut self, model: &Model, ns: u64) {
        let was_inside = self.inside;
        if self.admits(model) {
            self.export.advance(model, if was_inside { ns } else { 0 });
        }
    }

    fn cut(&mut self, model: &Model) {
        if self.admits(model) {
            self.export.cut(model);
        }
    }

    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        let admitted = match *notice {
            Notice::Log {
                time: Some(time_ns),
                ..
            } => self.window.contains(Moment {
                time_ns,
                ..model.moment()
            }),
            _ => self.inside,
        };
        if admitted {
            self.export.notice(model, notice);
        }
    }

    fn event(&mut self, model: &Model, step: &Step) {
        if self.inside {
            self.export.event(model, step);
        }
    }

    fn unverified(&mut self, model: &Model, step: &Step) {
        if self.window.contains(model.moment()) {
            self.export.unverified(model, step);
        }
    }

    fn woke(&mut self, model: &Model, woke: &Woke) {
        if self.inside {
            self.export.woke(model, woke);
        }
    }
}

impl<E: Export> Export for Within<E> {
    const FILES: &[&str] = E::FILES;

    fn ready(&mut self) -> impl Iterator<Item = &mut Buffer> {
        self.export.ready()
    }

    fn finish(&mut self, model: &Model) {
        self.export.finish(model);
    }
}
