//! A lane for each interrupt, thread and handler.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use emb_decoder::model::{Context, Model, Moment};
use emb_decoder::units::Ns;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::lanes::{Lanes, Phase, Slot};
use super::look::{ALARM, AMBER, BLUE, BOLD, FAINT, GREEN, PLAIN, PURPLE, RED, UNCOLOURED};
use super::text::{fit_name, level, name_of, timestamp};
use super::{Canvas, Hotspot};
use crate::keys::Action;
use crate::state::{Evidence, Excerpt, Shift, State};

const SPANS: Range<u64> = 1_000..1 << 42;
const FIRST_SPAN: u64 = 100_000_000;
/// Columns from one mark on the ruler to the next.
const MARK_EVERY: usize = 12;

/// Where the timeline is looking.
pub struct Timeline {
    /// What it shows and where its right edge is, unless it follows the trace.
    held: Option<(Excerpt, Moment)>,
    span: u64,
    evidence: Option<Evidence>,
    first_lane: usize,
    /// The columns last drawn, and the time that each stood for.
    drawn: (Rect, u64),
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            held: None,
            span: FIRST_SPAN,
            evidence: None,
            first_lane: 0,
            drawn: Default::default(),
        }
    }
}

impl Timeline {
    pub fn showing(evidence: Evidence, excerpt: Excerpt) -> Self {
        let span = (evidence.ns.saturating_mul(3) / 2).clamp(20 * SPANS.start, SPANS.end);
        let end = evidence
            .at
            .plus((span.saturating_sub(evidence.ns) / 2) as i64);
        Self {
            held: Some((excerpt, end)),
            span,
            evidence: Some(evidence),
            ..Self::default()
        }
    }

    /// The place that it has been moved to: the evidence if that is in sight, or else the middle.
    pub fn place(&self) -> Option<(Excerpt, Moment)> {
        let (excerpt, end) = self.held.clone()?;
        let in_sight = end.plus(-(self.span as i64))..=end;
        let evidence = self.evidence.as_ref().map(|evidence| evidence.at);
        let middle = end.plus(-(self.span as i64) / 2);
        Some((
            excerpt,
            evidence
                .filter(|at| in_sight.contains(at))
                .unwrap_or(middle),
        ))
    }

    pub fn act(&mut self, action: Action, state: &State) {
        let span = self.span as i64;
        match action {
            Action::Move(lanes) => self.first_lane = self.first_lane.saturating_add_signed(lanes),
            Action::Side(steps) => self.pan(state, steps as i64 * span / 8),
            Action::Page(pages) => self.pan(state, pages as i64 * span),
            Action::First => {
                let (excerpt, end) = self.hold(state);
                *end = excerpt.start().plus(span);
            }
            Action::Last => (self.held, self.evidence) = (None, None),
            Action::Zoom(steps) => self.zoom(steps),
            Action::Wheel(steps) => self.zoom(-steps as i32),
            Action::Click(position) => {
                let (area, step) = self.drawn;
                let columns = i64::from(position.x) - i64::from(area.x + area.width / 2);
                self.pan(state, columns * step as i64);
            }
            _ => {}
        }
    }

    fn hold(&mut self, state: &State) -> &mut (Excerpt, Moment) {
        (self.held).get_or_insert_with(|| (state.excerpt(), state.model().moment()))
    }

    fn pan(&mut self, state: &State, ns: i64) {
        let span = self.span as i64;
        let (excerpt, end) = self.hold(state);
        let of_boot = |boot| excerpt.blocks.iter().filter(move |b| b.ordinal == boot);
        let extent = |boot| {
            let (first, last) = (of_boot(boot).next()?, of_boot(boot).next_back()?);
            let last = match boot == excerpt.end.boot {
                true => excerpt.end,
                false => last.moment(last.rows.last()?),
            };
            Some((first.start().plus(span / 2), last.plus(span / 2)))
        };
        let Some((first, last)) = extent(end.boot) else {
            return;
        };
        *end = match (extent(end.boot.wrapping_sub(1)), extent(end.boot + 1)) {
            (Some((_, last)), _) if ns < 0 && end.time_ns <= first.time_ns.max(span as u64) => last,
            (_, Some((first, _))) if ns > 0 && *end >= last => first,
            _ => end.plus(ns).max(first).min(last),
        };
    }

    fn zoom(&mut self, steps: i32) {
        let span = if steps > 0 {
            self.span / 2
        } else {
            self.span * 2
        };
        let span = span.clamp(SPANS.start, SPANS.end);
        if let Some((_, end)) = &mut self.held {
            *end = end.plus((span as i64 - self.span as i64) / 2);
        }
        self.span = span;
    }

    pub(super) fn draw(&mut self, canvas: &mut Canvas<'_>, area: Rect) {
        let (state, model) = (canvas.state, canvas.state.model());
        let (excerpt, end) =
            (self.held.clone()).unwrap_or_else(|| (state.excerpt(), model.moment()));
        let [title, ruler, body, legend] = area.layout(&Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ]));
        let names_width = (area.width / 4).min(32);
        let [names, chart] = body.layout(
            &Layout::horizontal([Constraint::Length(names_width), Constraint::Fill(1)]).spacing(1),
        );
        let columns = usize::from(chart.width.max(1));
        let step = self.span.div_ceil(columns as u64);
        let start = end.plus(-((step * columns as u64) as i64));
        let lanes = Lanes::new(model, &excerpt, start, step, columns);
        self.drawn = (chart, step);
        canvas.hotspots.push((chart, Hotspot::Chart));

        canvas.lines(title, [self.title(model, &excerpt, start)]);
        let marks = (0..columns.saturating_sub(MARK_EVERY - 2)).step_by(MARK_EVERY);
        let marks = marks.map(|column| match column {
            0 => format!("{:MARK_EVERY$}", "▏0"),
            _ => format!("{:MARK_EVERY$}", format!("▏{}", Ns(column as u64 * step))),
        });
        let ruler = Rect {
            y: ruler.y,
            height: ruler.height,
            ..chart
        };
        canvas.line(
            ruler,
            Line::styled(marks.collect::<String>().trim_end(), FAINT),
        );

        let evidence = self.evidence.as_ref().filter(|e| e.at.boot == start.boot);
        let marked =
            evidence.map(|e| lanes.columns(&(e.at.time_ns.saturating_sub(e.ns)..e.at.time_ns)));
        let order = lane_order(model, &lanes, body.height.into());
        self.first_lane = (self.first_lane).min(order.len().saturating_sub(body.height.into()));
        let gaps = lanes.slots.get(&Context::Unknown);
        for (&context, (name, line)) in order[self.first_lane..]
            .iter()
            .zip(names.rows().zip(chart.rows()))
        {
            let is_subject = evidence.is_some_and(|evidence| evidence.subject == context);
            let indent = if matches!(context, Context::Item(_) | Context::Timer(_)) {
                "  "
            } else {
                " "
            };
            let label = Span::styled(
                name_of(model, context).content,
                if is_subject { ALARM } else { PLAIN },
            );
            let mut label = fit_name(label.into(), name.width.saturating_sub(indent.len() as u16));
            label.spans.insert(0, indent.into());
            canvas.line(name, label);
            let slots = lanes.slots.get(&context);
            for (column, place) in line.columns().enumerate() {
                let slot = slots.map_or(Slot::default(), |slots| slots[column]);
                let is_marked = is_subject && marked.as_ref().is_some_and(|m| m.contains(&column));
                let (symbol, style) = match (slot.ns, slot.phase) {
                    _ if gaps.is_some_and(|gaps| gaps[column].ns.is_some()) => ('╳', RED),
                    (Some(ns), _) => (level(ns, step), colour(model, context)),
                    (None, Phase::Started) => ('─', GREEN),
                    (None, Phase::Pending) if is_marked => ('░', RED),
                    (None, Phase::Pending) => ('·', AMBER),
                    (None, Phase::Idle) => continue,
                };
                canvas.buffer[place.as_position()]
                    .set_char(symbol)
                    .set_style(style);
            }
        }
        let hidden = order
            .len()
            .saturating_sub(self.first_lane + usize::from(body.height));
        canvas.line(legend, legend_line(hidden));
    }

    fn title(&self, model: &Model, excerpt: &Excerpt, start: Moment) -> Line<'static> {
        let mut text = format!(" {} from {} s", Ns(self.span), timestamp(start.time_ns));
        if model.health().boots > 1 {
            text += &format!(" of boot {}", start.boot);
        }
        if start < excerpt.start()
            && excerpt.start().time_ns > 0
            && start.boot == excerpt.start().boot
        {
            text += &format!(", kept from {} s", timestamp(excerpt.start().time_ns));
        }
        let mut line = Line::styled(text, FAINT);
        if let Some(evidence) = &self.evidence {
            line.spans.insert(
                0,
                Span::styled(format!(" {} ", evidence.title), BOLD.patch(UNCOLOURED)),
            );
        }
        line
    }
}

/// Interrupts, then threads from the most urgent, each queue with its handlers beneath it. Lanes
/// with nothing in sight are left out unless all fit in `room`.
fn lane_order(model: &Model, lanes: &Lanes, room: usize) -> Vec<Context> {
    let mut items = BTreeMap::<_, Vec<_>>::new();
    for &context in lanes.slots.keys() {
        match context {
            Context::Item(item) => items.entry(model[item].queue).or_default().push(context),
            Context::Timer(_) | Context::Main => items.entry(None).or_default().push(context),
            _ => {}
        }
    }
    let mut order: Vec<_> = (model.irqs().of_all_builds())
        .map(|(irq, _)| Context::Interrupt(irq))
        .collect();
    order.extend(items.remove(&None).unwrap_or_default());
    let mut threads: Vec<_> = model.threads().of_all_builds().collect();
    threads.sort_by_key(|(_, thread)| (thread.is_idle(), Reverse(thread.base_priority)));
    for (index, _) in threads {
        order.push(Context::Thread(index));
        order.extend(items.remove(&Some(index)).unwrap_or_default());
    }
    if order.len() > room {
        order.retain(|context| lanes.slots.contains_key(context));
    }
    order
}

fn colour(model: &Model, context: Context) -> Style {
    match context {
        Context::Interrupt(_) | Context::Timer(_) => PURPLE,
        Context::Item(_) => GREEN,
        Context::Thread(thread) if model[thread].is_idle() => FAINT,
        _ => BLUE,
    }
}

fn legend_line(hidden: usize) -> Line<'static> {
    let entries = [
        ("▁▄█", BLUE, "on CPU"),
        ("·", AMBER, "pending"),
        ("─", GREEN, "preempted or blocked"),
        ("╳", RED, "gap"),
    ];
    let spans = entries.into_iter().flat_map(|(symbol, style, meaning)| {
        [
            Span::styled(format!(" {symbol}"), style),
            Span::styled(format!(" {meaning} "), FAINT),
        ]
    });
    spans
        .chain((hidden > 0).then(|| format!(" ↓ {hidden} more").into()))
        .collect()
}
