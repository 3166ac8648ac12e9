//! What is always on screen: the target, the trace's health, the tabs and the keys.

use emb_decoder::symbols::printable;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::look::{ALARM, AMBER, BLUE, BOLD, FAINT, GREEN, PLAIN, REVERSED};
use super::text::{bit_name, faint, known, none, percent, rounded, uptime};
use super::{Canvas, Hotspot, inset, split};
use crate::app::{App, Page, Prompt, TABS};
use crate::keys::Action;
use crate::state::{Playback, State};

/// Above this share of the ring or the line, a burst is likely to lose events.
const NEARLY_FULL: f32 = 0.75;
const MAX_NOTICE_LINES: u16 = 3;

/// Returns the room that is left for the page.
pub fn draw(canvas: &mut Canvas<'_>, area: Rect, app: &App, live: &State, paused: bool) -> Rect {
    let notice = live
        .problem()
        .map(|problem| printable(&problem).into_owned());
    // Wrapping at words wastes some of each line.
    let notice_lines = notice.as_ref().map_or(0, |text| {
        (text
            .len()
            .div_ceil(usize::from(area.width.saturating_sub(8).max(1))))
        .min(MAX_NOTICE_LINES.into()) as u16
    });
    let is_replay = live
        .playback
        .is_some_and(|playback| playback.length.is_some());
    let [
        identity_row,
        figures_row,
        tabs_row,
        notice_rows,
        body,
        progress_row,
        keys_row,
    ] = area.layout(&Layout::vertical([
        Constraint::Length(1),
        Constraint::Length(1),
        Constraint::Length(1),
        Constraint::Length(notice_lines),
        Constraint::Fill(1),
        Constraint::Length(is_replay.into()),
        Constraint::Length(1),
    ]));
    identity(canvas, identity_row, live, paused);
    let figures = figures(canvas.state, live);
    canvas.line(figures_row, figures);
    tabs(canvas, tabs_row, app);
    if let Some(notice) = notice {
        canvas.paragraph(inset(notice_rows), Line::styled(notice, ALARM));
    }
    if let Some(playback) = &live.playback {
        progress(canvas, progress_row, playback, live.elapsed());
    }
    match (&app.prompt, &app.message) {
        (Some((prompt, text)), _) => canvas.line(keys_row, prompt_line(*prompt, text)),
        (_, Some(message)) => canvas.line(
            keys_row,
            Span::styled(format!(" {}", printable(message)), BOLD),
        ),
        _ => hints(canvas, keys_row, app, paused),
    }
    match trail(canvas.state, app) {
        Some(trail) if app.help.is_none() => {
            let [row, body] = split(body, 1);
            canvas.lines(row, [trail]);
            body
        }
        _ => body,
    }
}

fn identity(canvas: &mut Canvas<'_>, area: Rect, live: &State, paused: bool) {
    let (origin, model) = (&live.origin, canvas.state.model());
    let booted = model.health().boots > 0;
    let mut right = vec![faint(" up "), known(booted.then(|| uptime(model.now())))];
    if model.health().boots > 1 {
        right.push(faint(format!(" boot {}", model.health().boots)));
    }
    if let Some(playback) = live.playback.filter(|playback| playback.speed() != 1.0) {
        right.push(format!(" {}", speed(&playback)).into());
    }
    if paused {
        right.extend([" ".into(), Span::styled(" PAUSED ", AMBER.patch(REVERSED))]);
    }
    if origin.recording {
        right.push(Span::styled(" ● rec", ALARM));
    }
    right.push(" ".into());
    let right = Line::from(right);
    let mut left = vec![
        Span::styled(" embtop ", BOLD),
        format!(" {}", printable(&origin.target)).into(),
    ];
    if model.boot().simulated {
        left.push(Span::styled(" (simulated)", AMBER));
    }
    if let Some(firmware) = &origin.firmware {
        left.push(format!("  {}", printable(firmware)).into());
    }
    if booted && !model.boot().simulated {
        left.push(faint(format!("  build {:08x}", model.boot().build_id)));
    }
    let [left_area, right_area] = area.layout(&Layout::horizontal([
        Constraint::Fill(1),
        Constraint::Length(right.width() as u16),
    ]));
    canvas.line(left_area, left);
    canvas.line(right_area, right);
}

fn figures(state: &State, live: &State) -> Line<'static> {
    let health = live.model().health();
    let alarm_if =
        |is_bad: bool, text: String| Span::styled(text, if is_bad { ALARM } else { PLAIN });
    let link = match live.origin.fullness {
        Some(share) => alarm_if(share > NEARLY_FULL, format!("{:.0}%", share * 100.0)),
        None if live.playback.is_some() || live.model().boot().simulated => none(),
        None => known(None::<u8>),
    };
    let findings = state.findings().len();
    let mut spans = vec![faint(" cpu ")];
    spans.extend(percent(state.pulse().load()).into_spans());
    spans.extend([
        faint("   events/s "),
        known(state.pulse().rate().map(rounded)),
        faint("   link "),
        link,
        faint("   lost "),
        alarm_if(health.lost > 0, rounded(health.lost as f64)),
        faint("   findings "),
        alarm_if(findings > 0, findings.to_string()),
    ]);
    if health.damaged_bytes > 0 {
        spans.extend([
            faint("   damaged "),
            alarm_if(true, format!("{} B", rounded(health.damaged_bytes as f64))),
        ]);
    }
    spans.into()
}

/// Draws `spans` at the left of `area` if they fit, as something to click, and moves past them.
fn button(canvas: &mut Canvas<'_>, area: &mut Rect, spans: Vec<Span<'_>>, action: Action) {
    let line = Line::from(spans);
    let width = line.width() as u16;
    if width <= area.width {
        let place = Rect { width, ..*area };
        canvas.line(place, line);
        canvas.hotspots.push((place, Hotspot::Key(action)));
        (area.x, area.width) = (area.x + width, area.width - width);
    }
}

fn tabs(canvas: &mut Canvas<'_>, mut area: Rect, app: &App) {
    let tabs = app.tabs(canvas.state);
    let needed: usize = tabs.iter().map(|(name, _)| name.len() + " 1  ".len()).sum();
    let is_narrow = usize::from(area.width) < needed;
    for (index, &(name, page)) in tabs.iter().enumerate() {
        let is_open = page == app.path[0];
        let style = |closed: Style| {
            if is_open {
                BLUE.patch(REVERSED).patch(BOLD)
            } else {
                closed
            }
        };
        let name = if is_narrow && !is_open {
            String::new()
        } else {
            format!("{name} ")
        };
        let spans = vec![
            Span::styled(format!(" {} ", index + 1), style(FAINT)),
            Span::styled(name, style(PLAIN)),
        ];
        button(canvas, &mut area, spans, Action::Tab(index));
    }
    let window = format!(
        "{:>1$} ",
        canvas.state.part_covered(app.window).unwrap_or("all time"),
        usize::from(area.width.saturating_sub(1))
    );
    button(canvas, &mut area, vec![faint(window)], Action::Window);
}

/// The way to a page that was opened from another, and its filter.
fn trail(state: &State, app: &App) -> Option<Line<'static>> {
    let model = state.model();
    let name = |page: &Page| match *page {
        Page::Queue(queue) => model[queue].name.clone(),
        Page::Item(_, item) => model[item].name.clone(),
        Page::Bit(thread, bit) => {
            format!("{} of {}", bit_name(model, thread, bit), model[thread].name)
        }
        page => TABS
            .iter()
            .filter(|tab| tab.1 == page)
            .map(|tab| tab.0)
            .collect(),
    };
    let filter = app
        .cursors
        .get(&app.page())
        .map_or("", |cursor| &cursor.filter);
    let (page, before) = app.path.split_last()?;
    let mut spans: Vec<_> = before
        .iter()
        .map(|page| faint(format!(" {} ›", name(page))))
        .collect();
    spans.push(Span::styled(format!(" {}", name(page)), BOLD));
    spans.extend((!filter.is_empty()).then(|| Span::styled(format!("  filter: {filter}"), AMBER)));
    (spans.len() > 1).then(|| spans.into())
}

fn speed(playback: &Playback) -> String {
    match playback.speed() {
        slow @ ..1.0 => format!("1/{}×", 1.0 / slow),
        fast => format!("{fast}×"),
    }
}

fn progress(canvas: &mut Canvas<'_>, area: Rect, playback: &Playback, position: u64) {
    let length = playback.length.flatten();
    let doing = match playback {
        Playback {
            seeking: Some(_), ..
        } => "seeking",
        Playback { ended: true, .. } => "ended",
        Playback { playing: true, .. } => "playing",
        _ => "paused",
    };
    let total = length.map_or("?".into(), uptime);
    let label = format!(
        " {doing:7} {:>1$} / {total} ",
        uptime(position),
        total.len()
    );
    let keys = faint(" [ ] : seek  < > speed ");
    let [label_area, bar, keys_area] = area.layout(&Layout::horizontal([
        Constraint::Length(label.len() as u16),
        Constraint::Fill(1),
        Constraint::Length(keys.width() as u16),
    ]));
    canvas.line(label_area, label);
    canvas.line(keys_area, keys);
    let width = usize::from(bar.width);
    let share = length.map_or(0.0, |length| position as f64 / length.max(1) as f64);
    let done = width.min((share * width as f64).round() as usize);
    canvas.line(
        bar,
        vec![
            Span::styled("█".repeat(done), GREEN),
            faint("─".repeat(width - done)),
        ],
    );
    canvas.hotspots.push((bar, Hotspot::Progress));
}

fn prompt_line(prompt: Prompt, text: &str) -> Line<'static> {
    let question = match prompt {
        Prompt::Filter => " Filter: ",
        Prompt::Search => " Search: ",
        Prompt::SeekTo => " Go to (such as 1.5s): ",
    };
    vec![
        Span::styled(question, BOLD),
        printable(text).into_owned().into(),
        Span::styled(" ", REVERSED),
    ]
    .into()
}

fn hints(canvas: &mut Canvas<'_>, mut area: Rect, app: &App, paused: bool) {
    let enter = |meaning| ("Enter", meaning, Action::Open);
    let (sort, filter) = (("o", "sort", Action::Sort), ("f", "filter", Action::Filter));
    let (worst, save) = (
        ("w", "worst", Action::Worst),
        ("s", "save it", Action::SaveWorst),
    );
    let follow = ("G", "follow", Action::Last);
    let mut hints = vec![("?", "help", Action::Help), ("q", "quit", Action::Quit)];
    hints.extend((app.path.len() > 1).then_some(("Esc", "back", Action::Back)));
    let pause = (
        "Space",
        if paused { "resume" } else { "pause" },
        Action::Pause,
    );
    hints.extend(match app.page() {
        Page::Queues => vec![enter("items"), worst, save, pause, sort],
        Page::Queue(_) => vec![enter("why"), worst, save, pause, sort, filter],
        Page::Item(..) | Page::Bit(..) => {
            vec![enter("timeline"), ("e", "events", Action::Events), pause]
        }
        Page::Bits => vec![enter("history"), pause, sort, filter],
        Page::Threads | Page::Protection => vec![enter("open"), pause, sort, filter],
        Page::Timeline => vec![
            ("+-", "zoom", Action::Zoom(1)),
            ("←→", "pan", Action::Side(-1)),
            worst,
            follow,
            enter("events"),
            pause,
        ],
        Page::Events => vec![
            filter,
            ("/", "search", Action::Search),
            ("L", "logs", Action::LogsOnly),
            follow,
            enter("timeline"),
            pause,
        ],
        Page::Findings => vec![enter("evidence"), pause],
    });
    hints.extend([
        ("a", "recent/all", Action::Window),
        ("r", "reset", Action::Reset),
        ("S", "save history", Action::SaveRecent),
    ]);
    for (key, meaning, action) in hints {
        let spans = vec![
            Span::styled(format!(" {key}"), BLUE.patch(BOLD)),
            format!(" {meaning} ").into(),
        ];
        button(canvas, &mut area, spans, action);
    }
}
