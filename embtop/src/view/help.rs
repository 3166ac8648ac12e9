//! Every key, on one screen.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::Canvas;
use super::look::{BLUE, BOLD};

const KEYS: [(&str, &str); 19] = [
    ("1-7  Tab", "change view"),
    (
        "↑ ↓  k j",
        "move; also PgUp, PgDn, Home or g, End or G, and the wheel",
    ),
    ("Enter  → l", "open the selected row; so does a click on it"),
    ("Esc  ← h", "go back, or clear the filter"),
    (
        "o  O",
        "sort by the next column, reverse; or click a heading",
    ),
    ("f", "filter the rows"),
    (
        "/  n  N  L",
        "in events: search, earlier match, later match, logs only",
    ),
    (
        "+ -  ← →",
        "in the timeline: zoom, pan; G follows the trace again",
    ),
    ("w", "show the queue's worst start in the timeline"),
    ("t  e", "open the timeline, or the selected row's events"),
    (
        "s  S",
        "save that worst start, or the recent history, as a capture",
    ),
    (
        "Space  p",
        "pause the screen; the trace is still taken in and recorded",
    ),
    (
        "a  r",
        "recent or all-time figures; reset statistics and findings",
    ),
    (
        "[ ]  :  < >",
        "in a replay: seek, go to a time, slower, faster",
    ),
    (
        "q  Ctrl-C",
        "quit, leaving the target running; Ctrl-Z suspends, Ctrl-L redraws",
    ),
    ("", ""),
    (
        "?",
        "as a value: unknown, after loss or before the kernel restates it",
    ),
    (
        "-  ≥  ~",
        "there is none; at least, or about, as events are missing",
    ),
    (
        "*",
        "after a maximum: the kernel's own, of a start that was not seen",
    ),
];

pub fn draw(canvas: &mut Canvas<'_>, area: Rect, scroll: &mut u16) {
    let area = canvas.pane(area, "Keys");
    *scroll = (*scroll).min((KEYS.len() as u16).saturating_sub(area.height));
    let lines = KEYS.iter().skip((*scroll).into()).map(|&(keys, meaning)| {
        Line::from(vec![
            Span::styled(format!("{keys:13}"), BLUE.patch(BOLD)),
            meaning.into(),
        ])
    });
    canvas.lines(area, lines);
}
