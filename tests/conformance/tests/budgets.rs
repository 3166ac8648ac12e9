//! Random workloads under budgets and shares, on the sim port.
//!
//! The witness is a timeline that the workload writes itself: each context notes every step of
//! processor time that it takes. Nothing that is expected comes from the kernel's accounts.

use std::cell::RefCell;

use emb::prelude::*;
use emb::sim::{self, Interrupt, Sim};
use emb::temporal::processor_usage;
use emb::{Budget, Lifecycle, Overrun, Recipient, Share};

use crate::support::is_long;

const STEP: Duration = Duration::from_micros(100);
const STEPS: usize = 600;
const THREADS: usize = 4;
const BACKGROUND: u8 = 0;

static NOISE: Interrupt = Interrupt::new(0, 1, noise);
static SHARED: Mutex<()> = Mutex::new(());

fn seeds(short: u64) -> std::ops::Range<u64> {
    0..if is_long() { short * 20 } else { short }
}

/// SplitMix64.
#[derive(Clone)]
struct Random(u64);

impl Random {
    fn within(&mut self, range: std::ops::Range<usize>) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        range.start + (mixed ^ mixed >> 31) as usize % range.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Idle,
    Interrupt,
    Thread { index: usize, priority: u8 },
}

/// What a job does besides computing.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Plain,
    Yields,
    OwnsTheMutex,
    Exits,
    SuspendsAnother,
    ChangesAPriority,
    LocksTheScheduler,
}

#[derive(Clone, Copy)]
struct Job {
    release: usize,
    cost: usize,
    manner: Manner,
}

#[derive(Clone, Copy)]
struct Limit {
    capacity: usize,
    period: usize,
    overrun: Overrun,
}

#[derive(Clone)]
struct Plan {
    priority: u8,
    limit: Option<Limit>,
    /// An index into the workload's shares.
    share: Option<usize>,
    jobs: Vec<Job>,
}

#[derive(Clone)]
struct Workload {
    plans: Vec<Plan>,
    /// Percentages of a window of 100 steps.
    shares: Vec<u8>,
    has_noise: bool,
    random: Random,
}

impl Workload {
    /// Threads of different priorities with no limits. A greater `load` makes longer jobs.
    fn new(seed: u64, load: usize, manners: &[Manner]) -> Self {
        let mut random = Random(seed);
        let plan = |index: usize| {
            let (longest, mut release, mut jobs) = (random.within(2..load), 0, Vec::new());
            while release < STEPS {
                release += random.within(1..60);
                jobs.push(Job {
                    release,
                    cost: random.within(1..longest),
                    manner: manners[random.within(0..manners.len())],
                });
            }
            Plan {
                priority: index as u8 + 1,
                limit: None,
                share: None,
                jobs,
            }
        };
        Self {
            plans: (0..THREADS).map(plan).collect(),
            shares: Vec::new(),
            has_noise: seed % 2 == 1,
            random,
        }
    }

    /// Gives most of the threads a budget.
    fn limited(mut self, policies: &[Overrun]) -> Self {
        for plan in &mut self.plans {
            let period = self.random.within(10..80);
            let limit = Limit {
                capacity: self.random.within(1..period / 2),
                period,
                overrun: policies[self.random.within(0..policies.len())],
            };
            plan.limit = (self.random.within(0..5) != 0).then_some(limit);
        }
        self
    }
}

struct Run {
    workload: Workload,
    threads: Vec<&'static Thread>,
    stacks: Vec<&'static Stack<256>>,
    next_job: Vec<usize>,
    timeline: Vec<Step>,
    /// The steps before which one context gave way to another, if only for no time.
    breaks: Vec<bool>,
    last_seen: Option<usize>,
}

thread_local! {
    static RUN: RefCell<Option<Run>> = const { RefCell::new(None) };
}

/// `access` must not call the kernel, which could switch threads.
fn with_run<R>(access: impl FnOnce(&mut Run) -> R) -> R {
    RUN.with_borrow_mut(|run| access(run.as_mut().unwrap()))
}

fn now() -> usize {
    (Instant::now().ticks() / STEP.ticks()) as usize
}

fn check_in(context: usize) {
    let now = now();
    with_run(|run| {
        if run.last_seen.replace(context) != Some(context) && now < STEPS {
            run.breaks[now] = true;
        }
    });
}

/// Everything happens on a step's edge, so a step that has begun runs to its end.
fn take_step(step: Step) {
    let now = now();
    with_run(|run| {
        if let Some(slot) = run.timeline.get_mut(now) {
            assert_eq!(std::mem::replace(slot, step), Step::Idle);
        }
    });
    sim::busy(STEP);
}

fn noise() {
    take_step(Step::Interrupt);
    let (gap, threads, stacks) = with_run(|run| {
        let gap = run.workload.random.within(1..50);
        (gap, run.threads.clone(), run.stacks.clone())
    });
    for (thread, stack) in threads.into_iter().zip(stacks) {
        _ = thread.resume();
        if thread.lifecycle() == Lifecycle::Terminated {
            _ = thread.start(stack, work);
        }
    }
    NOISE.pend_after(STEP * gap as u32);
}

fn work(cx: &Context) {
    let threads = with_run(|run| run.threads.clone());
    let index = threads.iter().position(|&it| std::ptr::eq(it, cx.thread()));
    let index = index.unwrap();
    check_in(index);
    while let Some(job) = with_run(|run| {
        run.next_job[index] += 1;
        let jobs = &run.workload.plans[index].jobs;
        jobs.get(run.next_job[index] - 1).copied()
    }) {
        let release = Instant::BOOT + STEP * job.release as u32;
        cx.sleep_until(release).unwrap();
        check_in(index);
        let guard = (job.manner == Manner::OwnsTheMutex).then(|| SHARED.lock(cx, Forever).unwrap());
        let lock = (job.manner == Manner::LocksTheScheduler).then(|| cx.lock_scheduler().unwrap());
        for _ in 0..job.cost {
            let priority = cx.thread().effective_priority().level();
            take_step(Step::Thread { index, priority });
            check_in(index);
        }
        drop((lock, guard));
        let other = threads[(index + 1 + job.release % (THREADS - 1)) % THREADS];
        match job.manner {
            Manner::Yields => cx.yield_now().unwrap(),
            Manner::SuspendsAnother => _ = other.suspend(cx),
            Manner::ChangesAPriority => _ = other.set_priority(Priority::new(job.cost as u8 % 4)),
            Manner::Exits => return,
            _ => {}
        }
    }
}

/// Runs the workload, and checks the kernel's accounts against the timeline.
fn run(workload: &Workload) -> Run {
    let share = |&percent| &*Box::leak(Box::new(Share::new(percent).with_window(STEP * 100)));
    let shares: Vec<_> = workload.shares.iter().map(share).collect();
    let thread = |plan: &Plan| {
        let mut thread = Thread::new(Priority::new(plan.priority));
        if let Some(limit) = plan.limit {
            let (capacity, period) = (STEP * limit.capacity as u32, STEP * limit.period as u32);
            thread = thread.with_budget(Budget::new(capacity, period, limit.overrun));
        }
        if let Some(share) = plan.share {
            thread = thread.with_share(shares[share]);
        }
        &*Box::leak(Box::new(thread))
    };
    let threads: Vec<_> = workload.plans.iter().map(thread).collect();
    let stacks = Vec::from_iter((0..THREADS).map(|_| &*Box::leak(Box::new(Stack::new()))));
    RUN.set(Some(Run {
        workload: workload.clone(),
        threads: threads.clone(),
        stacks: stacks.clone(),
        next_job: vec![0; THREADS],
        timeline: vec![Step::Idle; STEPS],
        breaks: vec![false; STEPS],
        last_seen: None,
    }));
    let mut sim = Sim::with(sim::Options {
        counter: u32::MAX - 500_000,
        ..Default::default()
    });
    sim.on_unmask(sim::assert_invariants);
    for (thread, stack) in threads.iter().zip(stacks) {
        thread.start(stack, work).unwrap();
    }
    if workload.has_noise {
        NOISE.pend_after(STEP);
    }
    sim.run_for(STEP * STEPS as u32).unwrap();
    let run = RUN.take().unwrap();
    let nanos = |steps: usize| steps as u64 * STEP.as_nanos();
    for (index, thread) in threads.iter().enumerate() {
        let steps = run.steps_of(index, 0).iter().filter(|&&ran| ran).count();
        assert_eq!(thread.usage().unwrap().cpu_time_ns, nanos(steps));
    }
    let total = |kind| nanos(run.timeline.iter().filter(|&&step| step == kind).count());
    let usage = processor_usage().unwrap();
    assert_eq!(
        (usage.idle_ns, usage.interrupts_ns),
        (total(Step::Idle), total(Step::Interrupt))
    );
    run
}

impl Run {
    /// Whether the thread ran in each step, at the priority `least` or above.
    fn steps_of(&self, thread: usize, least: u8) -> Vec<bool> {
        let ran = |step: &Step| matches!(*step, Step::Thread { index, priority } if index == thread && priority >= least);
        self.timeline.iter().map(ran).collect()
    }
}

/// The steps that were taken in the `length` before `end`.
fn taken(steps: &[bool], end: usize, length: usize) -> usize {
    let window = &steps[end.saturating_sub(length)..end];
    window.iter().filter(|&&ran| ran).count()
}

fn most_in_a_window(steps: &[bool], length: usize) -> usize {
    let each = (0..=steps.len()).map(|end| taken(steps, end, length));
    each.max().unwrap()
}

/// For each step, whether the thread's slices have all had a refill of their own, and no interrupt.
fn unmerged(run: &Run, granted: &[bool], period: usize) -> Vec<bool> {
    let (mut starts, mut merged_until) = (Vec::new(), 0);
    let is_unmerged = |now: usize| {
        let before = now >= merged_until;
        if granted[now] {
            if now == 0 || !granted[now - 1] || run.breaks[now] {
                starts.push(now);
            }
            let outstanding = starts.iter().filter(|&&at| at + period > now).count();
            let interrupted = run.timeline.get(now + 1) == Some(&Step::Interrupt);
            if !before || interrupted || outstanding > emb::config::BUDGET_REFILLS {
                merged_until = now + 2 + period;
            }
        }
        before
    };
    (0..STEPS).map(is_unmerged).collect()
}

/// KRN-TP-003, 005 and 006. A thread is passed over only when it has had its capacity in the period
/// just gone, so the policy ends at the very step of the replenishment.
#[test]
fn a_budget_grants_its_capacity_in_each_period_and_no_more() {
    let policies = [Overrun::Suspend, Overrun::Demote(Priority::new(BACKGROUND))];
    let (mut exact, mut merged) = (0, 0);
    for seed in seeds(24) {
        let workload = Workload::new(seed, 30, &[Manner::Plain]).limited(&policies);
        let run = run(&workload);
        for (index, plan) in workload.plans.iter().enumerate() {
            let (ran, granted) = (run.steps_of(index, 0), run.steps_of(index, plan.priority));
            let passed_over = (0..STEPS).filter(|&now| {
                let released = plan.jobs.iter().filter(|job| job.release <= now);
                let has_work = released.map(|job| job.cost).sum::<usize>() > taken(&ran, now, now);
                has_work
                    && match run.timeline[now] {
                        Step::Thread { priority, .. } => priority < plan.priority,
                        other => other == Step::Idle,
                    }
            });
            let Some(Limit {
                capacity, period, ..
            }) = plan.limit
            else {
                assert_eq!(passed_over.count(), 0, "seed {seed}, thread {index}");
                continue;
            };
            let most = most_in_a_window(&granted, period);
            assert!(most <= capacity, "seed {seed}, thread {index}: {most}");
            let unmerged = unmerged(&run, &granted, period);
            for now in passed_over {
                // A merged slice comes back late, but within two periods.
                let (length, count) = match unmerged[now] {
                    true => (period - 1, &mut exact),
                    false => (2 * period, &mut merged),
                };
                let used = taken(&granted, now, length);
                assert!(used >= capacity, "seed {seed}, thread {index}, step {now}");
                *count += 1;
            }
        }
    }
    println!("steps passed over: {exact} checked exactly, {merged} after a merge");
    assert!(exact > 1000 && merged > 1000);
}

/// KRN-TP-006, with every other thing that can happen to a thread.
#[test]
fn no_restart_mutex_suspension_or_share_gains_a_thread_time() {
    use Manner::*;
    let policies = [
        Overrun::Suspend,
        Overrun::Suspend,
        Overrun::Demote(Priority::new(BACKGROUND)),
        Overrun::Notify(Recipient::Itself),
    ];
    let manners = [
        Yields,
        OwnsTheMutex,
        OwnsTheMutex,
        Exits,
        SuspendsAnother,
        ChangesAPriority,
        LocksTheScheduler,
    ];
    for seed in seeds(16) {
        let locks = seed % 2 == 1;
        let manners = &manners[..manners.len() - usize::from(!locks)];
        let mut workload = Workload::new(seed, 60, manners).limited(&policies);
        workload.has_noise = true;
        workload.shares = vec![10, 40];
        for plan in &mut workload.plans {
            plan.share = workload.random.within(0..3).checked_sub(1);
        }
        let run = run(&workload);
        for (index, plan) in workload.plans.iter().enumerate() {
            let Some(limit) = plan.limit.filter(|it| it.overrun == Overrun::Suspend) else {
                continue;
            };
            let ran = run.steps_of(index, 0);
            // Under the scheduler lock a job runs to its end, and later periods pay for it.
            let longest = plan.jobs.iter().map(|job| job.cost).max().unwrap();
            let borrowed = if locks { longest } else { 0 };
            for periods in [1, 5] {
                let most = most_in_a_window(&ran, periods * limit.period);
                assert!(
                    most <= periods * limit.capacity + borrowed,
                    "seed {seed}, thread {index}: {most} in {periods} periods"
                );
            }
        }
    }
}

/// KRN-TP-005 and 007.
#[test]
fn threads_within_their_limits_run_as_if_there_were_none() {
    let manners = [Manner::Plain, Manner::Yields, Manner::OwnsTheMutex];
    let mut with_shares = 0;
    for seed in seeds(12) {
        let mut workload = Workload::new(seed, 16, &manners);
        for plan in &mut workload.plans {
            plan.priority = workload.random.within(1..4) as u8;
        }
        let (free, mut random) = (run(&workload), Random(!seed));
        let is_overloaded = (free.timeline.windows(99)).any(|it| !it.contains(&Step::Idle));
        workload.shares = vec![1];
        for (index, plan) in workload.plans.iter_mut().enumerate() {
            let period = random.within(40..120);
            let capacity = most_in_a_window(&free.steps_of(index, 0), 2 * period) + 1;
            plan.limit = (capacity <= period).then_some(Limit {
                capacity,
                period,
                overrun: Overrun::Fault,
            });
            plan.share = (!is_overloaded && index % 2 == 0).then_some(0);
        }
        with_shares += u32::from(!is_overloaded);
        assert!(run(&workload).timeline == free.timeline, "seed {seed}");
    }
    assert!(with_shares > 3);
}

/// KRN-TP-007. The last thread asks for little, and the others for everything.
#[test]
fn under_overload_each_share_is_met_and_no_time_is_wasted() {
    for seed in seeds(6) {
        let mut workload = Workload::new(seed, 4, &[Manner::Plain]);
        let mut unshared = 80;
        for (index, plan) in workload.plans.iter_mut().enumerate() {
            let mut percent = 20;
            if index < THREADS - 1 {
                percent = workload.random.within(1..unshared - 3 + index);
                unshared -= percent;
                (plan.jobs[0].release, plan.jobs[0].cost) = (0, STEPS);
            }
            plan.priority = workload.random.within(1..5) as u8;
            plan.share = Some(index);
            workload.shares.push(percent as u8);
        }
        workload.has_noise = false;
        let run = run(&workload);
        assert!(!run.timeline.contains(&Step::Idle), "seed {seed}");
        for index in 0..THREADS - 1 {
            let (ran, due) = (run.steps_of(index, 0), workload.shares[index].into());
            // After the window that shows the overload, and one in which its hog pays for that.
            for end in (300..=STEPS).step_by(100) {
                let got = taken(&ran, end, 100);
                assert!(got >= due, "seed {seed}, thread {index}: {got} of {due}");
            }
        }
    }
}

/// The firmware that the guide shows.
mod guide {
    use emb::prelude::*;
    use emb::sim::{self, Sim};
    use emb::{Budget, Deadline, Overrun, Recipient, Share};

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    static PARSER: Thread =
        Thread::new(Priority::new(6)).with_budget(Budget::new(ms(2), ms(10), Overrun::Suspend));

    const CYCLE: Deadline = Deadline::after(ms(4)).every(ms(10));
    static CONTROL: Thread =
        Thread::new(Priority::new(5)).with_deadline(CYCLE.notifying(Recipient::Supervisor));

    fn control(cx: &Context) {
        loop {
            regulate();
            cx.next_period().unwrap();
        }
    }

    static NETWORK: Share = Share::new(30).with_critical_capacity(ms(5));
    static PACKETS: WorkQueue = WorkQueue::new(Priority::new(3)).with_share(&NETWORK);
    static RADIO: Thread = Thread::new(Priority::new(4))
        .with_share(&NETWORK)
        .critical();

    fn regulate() {
        sim::busy(ms(1));
    }

    #[test]
    fn control_is_on_time_and_the_background_runs_under_a_flood() {
        static STACKS: [Stack<1024>; 5] = [const { Stack::new() }; _];
        static BACKGROUND: Thread = Thread::new(Priority::new(0));
        static FLOOD: Work = Work::new(|_| sim::busy(1.secs()));
        let answer = |cx: &Context| {
            while cx.sleep(ms(30)).is_ok() {
                sim::busy(ms(1));
            }
        };
        let mut sim = Sim::new();
        PARSER.start(&STACKS[0], |_| sim::busy(1.secs())).unwrap();
        CONTROL.start(&STACKS[1], control).unwrap();
        RADIO.start(&STACKS[2], answer).unwrap();
        PACKETS.start(&STACKS[3]).unwrap();
        PACKETS.submit(&FLOOD).unwrap();
        (BACKGROUND.start(&STACKS[4], |_| sim::busy(1.secs()))).unwrap();
        sim.run_for(1.secs()).unwrap();
        let millis = |thread: &'static Thread| thread.usage().unwrap().cpu_time_ns / 1_000_000;
        assert_eq!([&PARSER, &CONTROL].map(millis), [200, 100]);
        assert_eq!(CONTROL.usage().unwrap().deadline_misses, 0);
        assert!((350..=400).contains(&millis(&BACKGROUND)));
    }
}
