//! A table that sorts, filters, scrolls, and drops its lesser columns on a narrow screen.

use std::cmp::Ordering;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Canvas;
use super::look::{AMBER, BOLD, FAINT, REVERSED, UNCOLOURED};
use super::text::{brief, fit_name, unknown};
use crate::app::{Cursor, Hotspot, Link};

const GAP: u16 = 2;

#[derive(Clone, Copy)]
pub struct Column {
    title: &'static str,
    /// The least width of text, which takes more if there is room. Figures are as wide as they need.
    least: Option<u16>,
    /// The column is left out below this width.
    from: u16,
    /// Its text is a path, whose end says most.
    is_name: bool,
    /// What goes before its figures when some events are missing from them.
    doubt: Option<&'static str>,
}

impl Column {
    pub const fn text(title: &'static str, least: u16) -> Self {
        Self {
            least: Some(least),
            ..Self::figure(title)
        }
    }

    pub const fn name(title: &'static str, least: u16) -> Self {
        Self {
            is_name: true,
            ..Self::text(title, least)
        }
    }

    pub const fn figure(title: &'static str) -> Self {
        Self {
            title,
            least: None,
            from: 0,
            is_name: false,
            doubt: None,
        }
    }

    /// A count or a maximum of events, which missing ones could only raise.
    pub const fn tally(title: &'static str) -> Self {
        Self {
            doubt: Some("≥"),
            ..Self::figure(title)
        }
    }

    /// A percentile, share or rate of events, which missing ones could move either way.
    pub const fn average(title: &'static str) -> Self {
        Self {
            doubt: Some("~"),
            ..Self::figure(title)
        }
    }

    pub const fn only_from(self, from: u16) -> Self {
        Self { from, ..self }
    }
}

#[derive(Clone, Default)]
pub struct Cell {
    line: Line<'static>,
    /// What a figure sorts by. Unknown ones come last.
    value: Option<u64>,
    /// It comes from the events that were seen, and from nothing else.
    is_sampled: bool,
}

impl Cell {
    pub fn figure(text: impl Into<Span<'static>>, value: Option<u64>) -> Self {
        Self {
            line: Line::from(text.into()),
            value,
            is_sampled: true,
        }
    }

    /// Missing events cannot have changed it.
    pub fn exact(self) -> Self {
        Self {
            is_sampled: false,
            ..self
        }
    }

    pub fn styled(mut self, style: Style) -> Self {
        self.line = self.line.patch_style(style);
        self
    }

    pub fn into_spans(self) -> Vec<Span<'static>> {
        self.line.spans
    }
}

impl<T: Into<Line<'static>>> From<T> for Cell {
    fn from(line: T) -> Self {
        Self {
            line: line.into(),
            ..Self::default()
        }
    }
}

pub struct Record {
    pub link: Link,
    pub cells: Vec<Cell>,
}

pub struct Listing {
    pub columns: &'static [Column],
    /// In the order in which they show until the user sorts them.
    pub records: Vec<Record>,
    /// What to say if there are none.
    pub empty: String,
}

impl Listing {
    /// Marks the figures that missing events may have changed.
    pub fn doubt(&mut self) {
        for record in &mut self.records {
            for (cell, column) in record.cells.iter_mut().zip(self.columns) {
                match (column.doubt.filter(|_| cell.is_sampled), cell.value) {
                    (Some(mark), Some(_)) => cell.line.spans.insert(0, Span::styled(mark, AMBER)),
                    (Some(_), None) => cell.line = unknown().into(),
                    (None, _) => {}
                }
            }
        }
    }

    /// Filters and sorts as `cursor` says, and finds the selected record.
    pub fn arrange(&mut self, cursor: &mut Cursor, width: u16) {
        if !cursor.filter.is_empty() {
            let wanted = cursor.filter.to_lowercase();
            let has_it = |cell: &Cell| cell.line.to_string().to_lowercase().contains(&wanted);
            self.records
                .retain(|record| record.cells.iter().any(has_it));
            self.empty = format!(
                "Nothing matches \"{}\". Esc clears the filter.",
                cursor.filter
            );
        }
        cursor.sortable = self.shown(width).collect();
        if let Some(column) = cursor.sort {
            let is_text = self.columns[column].least.is_some();
            self.records.sort_by_cached_key(|record| {
                let cell = &record.cells[column];
                let text = is_text.then(|| cell.line.to_string().to_lowercase());
                (std::cmp::Reverse(cell.value), text)
            });
        }
        if cursor.reversed {
            self.records.reverse();
        }
        cursor.follow(self.records.iter().map(|record| record.link).collect());
    }

    /// The lines that it takes to show it all.
    pub fn height(&self) -> u16 {
        u16::try_from(self.records.len().max(1) + 1).unwrap_or(u16::MAX)
    }

    /// Draws its first rows, with nothing to select or click.
    /// Returns the room beneath.
    pub fn draw_inert(mut self, canvas: &mut Canvas<'_>, area: Rect, title: &str) -> Rect {
        canvas.pane(area, title);
        let area = super::split(area, 1)[1];
        let (mut cursor, clickable) = (Cursor::default(), canvas.hotspots.len());
        self.records.truncate(area.height.saturating_sub(1).into());
        if canvas.is_partial {
            self.doubt();
        }
        self.arrange(&mut cursor, area.width);
        self.draw(canvas, area, &mut cursor, false);
        canvas.hotspots.truncate(clickable);
        super::split(area, self.height() + 1)[1]
    }

    pub fn draw(&self, canvas: &mut Canvas<'_>, area: Rect, cursor: &mut Cursor, selects: bool) {
        let mut lines = area.rows();
        let Some(heading) = lines.next() else { return };
        if self.records.is_empty() {
            return canvas.paragraph(super::inset(area), Line::styled(&self.empty, FAINT));
        }
        let Canvas {
            buffer, hotspots, ..
        } = canvas;
        let visible = cursor.scroll(usize::from(area.height - 1));
        let places = self.place(area, &self.records[visible.clone()], cursor);
        for &(column, place) in &places {
            let title = Line::styled(self.title(column, cursor), BOLD);
            let place = Rect {
                y: heading.y,
                ..place
            };
            self.put(column, title, place, buffer);
            hotspots.push((place, Hotspot::Column(column)));
        }
        for (index, line) in visible.clone().zip(lines) {
            let is_selected = selects && index == cursor.index;
            for &(column, place) in &places {
                let cell = self.records[index].cells[column].line.clone();
                self.put(column, cell, Rect { y: line.y, ..place }, buffer);
            }
            if is_selected {
                select(line, buffer);
            }
            hotspots.push((line, Hotspot::Row(index)));
        }
        if visible.len() < self.records.len() && !visible.is_empty() && area.width > 0 {
            let thumb = cursor.index * visible.len() / self.records.len();
            buffer[(area.right() - 1, area.y + 1 + thumb as u16)].set_char('┃');
        }
    }

    fn shown(&self, width: u16) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(move |&column| width >= self.columns[column].from)
    }

    fn title(&self, column: usize, cursor: &Cursor) -> String {
        let Column { title, least, .. } = self.columns[column];
        match cursor.sort == Some(column) {
            true if least.is_some() != cursor.reversed => format!("{title}▲"),
            true => format!("{title}▼"),
            false => title.to_owned(),
        }
    }

    /// Where each column goes. Text columns share what the figures leave.
    fn place(&self, area: Rect, records: &[Record], cursor: &mut Cursor) -> Vec<(usize, Rect)> {
        let columns: Vec<usize> = self.shown(area.width).collect();
        // A column never narrows, so that live figures do not make the table jitter.
        cursor.widths.resize(self.columns.len(), 0);
        for &column in &columns {
            let cells = records
                .iter()
                .map(|record| record.cells[column].line.width());
            let wanted = cells.fold(self.title(column, cursor).chars().count(), usize::max);
            cursor.widths[column] = cursor.widths[column].max(wanted.min(400) as u16);
        }
        let mut widths: Vec<u16> = columns.iter().map(|&c| cursor.widths[c]).collect();
        let room = area
            .width
            .saturating_sub(2 + GAP * (columns.len() as u16 - 1));
        for _ in room..widths.iter().sum() {
            let spare = |at: usize| {
                let least = self.columns[columns[at]].least;
                least.map_or(0, |least| widths[at].saturating_sub(least))
            };
            let widest = (0..widths.len()).max_by_key(|&at| spare(at));
            match widest.filter(|&at| spare(at) > 0) {
                Some(at) => widths[at] -= 1,
                None => break,
            }
        }
        let mut x = area.x + 1;
        let places = columns
            .into_iter()
            .zip(widths)
            .map_while(|(column, width)| {
                let place = Rect::new(x, area.y, width, 1);
                x = x.saturating_add(width + GAP);
                // Half a figure would be a wrong one.
                match (place.right().cmp(&area.right()), self.columns[column].least) {
                    (Ordering::Greater, None) => None,
                    _ => Some((column, place.intersection(area))),
                }
            });
        places.filter(|(_, place)| !place.is_empty()).collect()
    }

    fn put(&self, column: usize, line: Line<'_>, place: Rect, buffer: &mut Buffer) {
        let line = if self.columns[column].is_name {
            fit_name(line, place.width)
        } else {
            brief(line, place.width)
        };
        let indent = match self.columns[column].least {
            Some(_) => 0,
            None => place.width.saturating_sub(line.width() as u16),
        };
        buffer.set_line(place.x + indent, place.y, &line, place.width - indent);
    }
}

/// Shows `line` as the selected one: a solid bar, whatever colours it had.
pub fn select(line: Rect, buffer: &mut Buffer) {
    buffer.set_style(line, REVERSED.patch(UNCOLOURED));
}
