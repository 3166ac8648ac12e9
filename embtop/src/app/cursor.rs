//! The selection, order and filter of one table.

use std::ops::Range;

use super::Link;

#[derive(Default)]
pub struct Cursor {
    pub index: usize,
    pub sort: Option<usize>,
    pub reversed: bool,
    pub filter: String,
    /// The columns on screen.
    pub sortable: Vec<usize>,
    /// The widest that each column has needed to be.
    pub widths: Vec<u16>,
    /// What each row leads to, as last drawn.
    links: Vec<Link>,
    /// The row that the user moved to, which stays selected as rows change places.
    chosen: Option<Link>,
    top: usize,
    height: usize,
}

impl Cursor {
    pub fn selected(&self) -> Option<Link> {
        self.links.get(self.index).copied()
    }

    /// Takes the rows of a new frame.
    pub fn follow(&mut self, links: Vec<Link>) {
        let found = links.iter().position(|&link| Some(link) == self.chosen);
        self.index = found.unwrap_or(self.index.min(links.len().saturating_sub(1)));
        self.links = links;
    }

    pub fn choose(&mut self, index: usize) {
        self.index = index.min(self.links.len().saturating_sub(1));
        self.chosen = self.selected();
    }

    pub fn step(&mut self, rows: isize) {
        self.choose(self.index.saturating_add_signed(rows));
    }

    pub fn page(&mut self, pages: isize) {
        self.step(pages * self.height.max(1) as isize);
    }

    /// The rows to show in `height` lines.
    pub fn scroll(&mut self, height: usize) -> Range<usize> {
        let lowest = (self.index + 1).saturating_sub(height.max(1));
        let highest = self.index.min(self.links.len().saturating_sub(height));
        (self.top, self.height) = (self.top.min(highest).max(lowest), height);
        self.top..self.links.len().min(self.top + height)
    }

    /// Sorts by the next column, and after the last goes back to the view's own order.
    pub fn sort_by_next(&mut self) {
        let next = (self.sortable.iter()).find(|&&column| Some(column) > self.sort);
        (self.sort, self.reversed) = (next.copied(), false);
    }

    pub fn sort_by(&mut self, column: usize) {
        self.reversed = self.sort == Some(column) && !self.reversed;
        self.sort = Some(column);
    }
}
