//! Draws the state. A value that the trace does not establish is `?`, and never a guess.

mod bits;
mod chrome;
mod events;
mod findings;
mod help;
mod item;
mod lanes;
mod listing;
mod look;
mod protection;
mod queue;
mod queues;
mod row;
mod text;
mod threads;
mod timeline;
mod why;

use emb_decoder::stats::Stats;
use emb_trace_format::Classes;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Block, Borders, Paragraph, Widget, Wrap};

pub use events::Events;
pub use look::Look;
pub use row::describe;
pub use text::timestamp;
pub use timeline::Timeline;

use crate::app::{App, Cursor, Hotspot, Hotspots, Link, Page};
use crate::state::{State, Window};
use listing::Listing;

/// From this width, panes that would be stacked go side by side.
const WIDE: u16 = 140;

/// One frame in the making.
struct Canvas<'a> {
    state: &'a State,
    window: Window,
    /// Some events that the page's figures count are missing.
    is_partial: bool,
    buffer: &'a mut Buffer,
    hotspots: &'a mut Hotspots,
}

impl<'a> Canvas<'a> {
    fn stats(&self) -> &'a Stats {
        self.state.stats(self.window)
    }

    /// Draws in the first line of `area`, if it has one, as much as fits.
    fn line<'t>(&mut self, area: Rect, line: impl Into<Line<'t>>) {
        text::fit(line.into(), area.width).render(area, self.buffer);
    }

    fn lines<'t>(&mut self, area: Rect, lines: impl IntoIterator<Item = Line<'t>>) {
        for (row, line) in area.rows().zip(lines) {
            self.line(row, text::brief(line, row.width));
        }
    }

    fn paragraph<'t>(&mut self, area: Rect, text: impl Into<Text<'t>>) {
        (Paragraph::new(text).wrap(Wrap { trim: false })).render(area, self.buffer);
    }

    /// Draws a titled rule, and returns the room beneath it.
    fn pane(&mut self, area: Rect, title: &str) -> Rect {
        let title = Line::styled(format!(" {title} "), look::BOLD.patch(look::UNCOLOURED));
        let block = (Block::new().borders(Borders::TOP).border_style(look::FAINT))
            .title(text::brief(title, area.width));
        let inner = block.inner(area);
        block.render(area, self.buffer);
        inset(inner)
    }

    /// Draws `listing` at the top of `area`, leaving at least `spared` lines if there is room for
    /// both. Returns what is selected, and the room beneath.
    fn table(
        &mut self,
        area: Rect,
        spared: u16,
        mut listing: Listing,
        cursor: &mut Cursor,
    ) -> (Option<Link>, Rect) {
        if self.is_partial {
            listing.doubt();
        }
        listing.arrange(cursor, area.width);
        let most = area.height.saturating_sub(spared).max(area.height.min(4));
        let [top, rest] = split(area, listing.height().min(most));
        listing.draw(self, top, cursor, true);
        (cursor.selected(), rest)
    }
}

/// The first `height` lines of `area`, and the rest.
fn split(area: Rect, height: u16) -> [Rect; 2] {
    area.layout(&Layout::vertical([
        Constraint::Length(height),
        Constraint::Fill(1),
    ]))
}

fn side_by_side(area: Rect) -> [Rect; 2] {
    area.layout(&Layout::horizontal([Constraint::Fill(1); 2]).spacing(1))
}

fn inset(area: Rect) -> Rect {
    area.inner(Margin::new(1, 0))
}

impl App {
    /// Draws a frame of any size.
    pub fn draw(&mut self, live: &State, buffer: &mut Buffer) {
        self.forget_if_rewound(live);
        let (frozen, mut hotspots) = (self.frozen.take(), Vec::new());
        let area = buffer.area;
        let (state, page) = (frozen.as_deref().unwrap_or(live), self.page());
        let mut canvas = Canvas {
            state,
            is_partial: match page {
                Page::Bits | Page::Bit(..) => state.is_partial(Window::AllTime, Classes::NOTIFY),
                Page::Threads | Page::Protection => state.is_partial(self.window, Classes::THREAD),
                _ => state.is_partial(self.window, Classes::WORK),
            },
            window: self.window,
            buffer,
            hotspots: &mut hotspots,
        };
        let body = chrome::draw(&mut canvas, area, self, live, frozen.is_some());
        let cursor = self.cursors.entry(page).or_default();
        match (&mut self.help, page) {
            (Some(scroll), _) => help::draw(&mut canvas, body, scroll),
            (_, Page::Queues) => queues::draw(&mut canvas, body, cursor),
            (_, Page::Queue(queue)) => queue::draw(&mut canvas, body, cursor, queue),
            (_, Page::Item(queue, item)) => item::draw(&mut canvas, body, cursor, queue, item),
            (_, Page::Bits) => bits::draw(&mut canvas, body, cursor),
            (_, Page::Bit(thread, bit)) => bits::draw_one(&mut canvas, body, cursor, thread, bit),
            (_, Page::Threads) => threads::draw(&mut canvas, body, cursor),
            (_, Page::Timeline) => self.timeline.draw(&mut canvas, body),
            (_, Page::Events) => self.events.draw(&mut canvas, body),
            (_, Page::Protection) => protection::draw(&mut canvas, body, cursor),
            (_, Page::Findings) => findings::draw(&mut canvas, body, cursor),
        }
        self.look.apply(buffer);
        (self.frozen, self.hotspots) = (frozen, hotspots);
    }
}
