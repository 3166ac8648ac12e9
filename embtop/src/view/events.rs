//! Events and logs in one list, with a filter and a search.

use std::collections::HashMap;
use std::sync::Arc;

use emb_decoder::model::{Context, Model, Moment};
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::listing::select;
use super::look::AMBER;
use super::text::faint;
use super::{Canvas, Hotspot, row, split};
use crate::keys::Action;
use crate::state::{Block, Entry, Evidence, Excerpt, Row};

/// A frame puts no more rows than this into words for each pattern, so that keys stay prompt.
const ROWS_A_FRAME: usize = 4096;

const DETAIL_LINES: u16 = 4;

/// Finds the rows that have some text, a few blocks in each frame.
#[derive(Default)]
struct Pattern {
    text: String,
    /// The numbers of the rows that match, by the block's first number and its length.
    found: HashMap<(u64, usize), Vec<u64>>,
    is_unfinished: bool,
}

impl Pattern {
    fn new(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            ..Self::default()
        }
    }

    /// Goes on with `blocks`, the latest first, and forgets all others.
    fn scan(&mut self, model: &Model, blocks: &[&Arc<Block>]) {
        if self.text.is_empty() {
            return;
        }
        let words: Vec<String> = self
            .text
            .split_whitespace()
            .map(str::to_lowercase)
            .collect();
        let (mut before, mut scanned) = (std::mem::take(&mut self.found), 0);
        for block in blocks.iter().rev() {
            let found = before.remove(&key(block)).or_else(|| {
                (scanned < ROWS_A_FRAME).then(|| {
                    scanned += block.rows.len();
                    let matching = block.rows.iter().filter(|candidate| {
                        let text = row::in_full(model, block, candidate).to_lowercase();
                        words.iter().all(|word| match word.strip_prefix('!') {
                            Some(word) => word.is_empty() || !text.contains(word),
                            None => text.contains(word),
                        })
                    });
                    matching.map(|row| row.number).collect()
                })
            });
            self.found.extend(found.map(|found| (key(block), found)));
        }
        self.is_unfinished = self.found.len() < blocks.len();
    }

    /// `None` until the block has been scanned.
    fn in_block(&self, block: &Block) -> Option<&[u64]> {
        self.found.get(&key(block)).map(Vec::as_slice)
    }
}

fn key(block: &Block) -> (u64, usize) {
    (block.rows[0].number, block.rows.len())
}

/// Where the list is looking.
#[derive(Default)]
pub struct Events {
    /// What was last drawn. It is kept while a row is selected; otherwise the list follows the trace.
    excerpt: Excerpt,
    selected: Option<u64>,
    /// Rows to move by in the next frame, which knows which rows show.
    moves: Option<isize>,
    filter: Pattern,
    search: Pattern,
    /// The direction in which a match is being looked for.
    seeking: Option<isize>,
    found_none: bool,
    logs_only: bool,
    top: usize,
    /// The numbers of the rows on screen.
    visible: Vec<u64>,
}

impl Events {
    pub fn is_busy(&self) -> bool {
        self.seeking.is_some() || self.filter.is_unfinished
    }

    pub fn filter(&mut self, text: &str) {
        self.filter = Pattern::new(text);
    }

    pub fn search(&mut self, text: &str) {
        self.search = Pattern::new(text);
        self.act(Action::Match(-1));
    }

    /// Drops the search, or else the filters.
    pub fn clear(&mut self) {
        (self.seeking, self.found_none) = (None, false);
        if std::mem::take(&mut self.search).text.is_empty() {
            (self.filter, self.logs_only) = (Pattern::default(), false);
        }
    }

    /// The trace starts again.
    pub fn forget(&mut self) {
        *self = Self {
            filter: Pattern::new(&self.filter.text),
            logs_only: self.logs_only,
            ..Self::default()
        };
    }

    /// Selects the last row up to a moment, or follows the trace.
    pub fn go_to(&mut self, place: Option<(Excerpt, Moment)>) {
        self.selected = place.and_then(|(excerpt, moment)| {
            self.excerpt = excerpt;
            let rows = rows(&self.excerpt).take_while(|(block, row)| block.moment(row) <= moment);
            Some(rows.last()?.1.number)
        });
    }

    pub fn choose(&mut self, line: usize) {
        self.selected = self.visible.get(line).copied().or(self.selected);
    }

    pub fn selected(&self) -> Option<(Evidence, Excerpt)> {
        let (block, row) =
            rows(&self.excerpt).find(|(_, row)| Some(row.number) == self.selected)?;
        let subject = match row.entry {
            Entry::Event(step) => step.context,
            _ => Context::Unknown,
        };
        Some((
            Evidence::at(block.moment(row), subject),
            self.excerpt.clone(),
        ))
    }

    pub fn act(&mut self, action: Action) {
        self.found_none = false;
        match action {
            Action::Move(rows) => self.moves = Some(rows),
            Action::Page(pages) => self.moves = Some(pages * self.visible.len() as isize),
            Action::First => self.selected = Some(0),
            Action::Last => self.selected = None,
            Action::LogsOnly => self.logs_only ^= true,
            Action::Match(direction) if !self.search.text.is_empty() => {
                self.seeking = Some(direction);
                self.selected = self.selected.or(Some(u64::MAX));
            }
            _ => {}
        }
    }

    pub(super) fn draw(&mut self, canvas: &mut Canvas<'_>, area: Rect) {
        let model = canvas.state.model();
        if self.selected.is_none() && self.moves.is_none_or(|rows| rows >= 0) {
            (self.excerpt, self.moves) = (canvas.state.excerpt(), None);
        }
        let excerpt = self.excerpt.clone();
        let blocks: Vec<_> = excerpt.notes.iter().chain(&excerpt.blocks).collect();
        self.filter.scan(model, &blocks);
        self.search.scan(model, &blocks);
        let shown = self.shown(&blocks);
        let index = self.settle(&shown);

        let [heading, body] = split(area, 1);
        let detail_lines = if index.is_some() && body.height > 3 * DETAIL_LINES {
            DETAIL_LINES
        } else {
            0
        };
        let [body, detail] = split(body, body.height - detail_lines);
        if let Some(&(block, row)) = index.map(|index| &shown[index]) {
            let inner = canvas.pane(detail, &block.moment(row).to_string());
            canvas.paragraph(inner, row::in_full(model, block, row).trim());
        }
        canvas.line(heading, self.heading(index, shown.len()));
        let height = usize::from(body.height);
        let last_top = shown.len().saturating_sub(height);
        self.top = index.map_or(last_top, |index| {
            let in_sight = (self.top..self.top + height).contains(&index);
            let is_near = (self.top.saturating_sub(1)..=self.top + height).contains(&index);
            last_top.min(match (in_sight, is_near) {
                (true, _) => self.top,
                (_, true) if index < self.top => index,
                (_, true) => self.top + 1,
                _ => index.saturating_sub(height / 2),
            })
        });
        self.visible.clear();
        for (position, (line, &(block, row))) in body.rows().zip(&shown[self.top..]).enumerate() {
            let is_match = (self.search.in_block(block))
                .is_some_and(|found| found.binary_search(&row.number).is_ok());
            let mut text = row::line(model, block, row, area.width);
            text.spans
                .insert(0, Span::styled(if is_match { "›" } else { " " }, AMBER));
            canvas.line(line, text);
            if index == Some(self.top + position) {
                select(line, canvas.buffer);
            }
            canvas.hotspots.push((line, Hotspot::Row(position)));
            self.visible.push(row.number);
        }
    }

    fn shown<'a>(&self, blocks: &[&'a Arc<Block>]) -> Vec<(&'a Block, &'a Row)> {
        let mut shown = Vec::new();
        for &block in blocks {
            let found = self.filter.in_block(block).unwrap_or_default();
            let rows = block.rows.iter().filter(|row| match row.entry {
                Entry::Handover => false,
                Entry::Event(_) if self.logs_only => false,
                // No filter hides a gap or a new boot.
                Entry::Notice(_) => true,
                _ => self.filter.text.is_empty() || found.binary_search(&row.number).is_ok(),
            });
            shown.extend(rows.map(|row| (&**block, row)));
        }
        shown
    }

    /// Makes the moves that were asked for, and returns the selected row's place in `shown`.
    fn settle(&mut self, shown: &[(&Block, &Row)]) -> Option<usize> {
        let moves = self.moves.take();
        let selected = self.selected.or(moves.map(|_| u64::MAX))?;
        let mut index = shown.partition_point(|(_, row)| row.number < selected);
        if let Some(direction) = self.seeking {
            let mut place = index;
            (self.seeking, self.found_none) = loop {
                place = place.wrapping_add_signed(direction);
                let Some((block, row)) = shown.get(place) else {
                    break (None, true);
                };
                match self.search.in_block(block) {
                    Some(found) if found.binary_search(&row.number).is_err() => continue,
                    Some(_) => index = place,
                    None => return Some(index.min(shown.len() - 1)),
                }
                break (None, false);
            };
        }
        let index = index
            .saturating_add_signed(moves.unwrap_or(0))
            .min(shown.len().checked_sub(1)?);
        if moves.is_some() || !self.filter.is_unfinished {
            self.selected = Some(shown[index].1.number);
        }
        Some(index)
    }

    fn heading(&self, index: Option<usize>, count: usize) -> Line<'static> {
        let place = match index {
            Some(index) => format!(" row {} of {count}", index + 1),
            None => format!(" following, {count} rows kept"),
        };
        let remarks = [
            self.logs_only.then(|| "logs only".to_owned()),
            (!self.filter.text.is_empty()).then(|| format!("filter: {}", self.filter.text)),
            (!self.search.text.is_empty()).then(|| format!("search: {}", self.search.text)),
            self.is_busy().then(|| "looking…".to_owned()),
            self.found_none.then(|| "no more matches".to_owned()),
        ];
        let remarks = remarks
            .into_iter()
            .flatten()
            .map(|remark| Span::styled(format!("  {remark}"), AMBER));
        [faint(place)].into_iter().chain(remarks).collect()
    }
}

fn rows(excerpt: &Excerpt) -> impl Iterator<Item = (&Block, &Row)> {
    let blocks = excerpt.notes.iter().chain(&excerpt.blocks);
    blocks.flat_map(|block| block.rows.iter().map(move |row| (&**block, row)))
}
