//! Turns the `EMB_*` environment variables into `config.rs`, and the target into `cfg`s.

use std::fmt::Write as _;
use std::ops::RangeInclusive;
use std::{env, fs, path::Path, process};

fn main() {
    let target = env::var("TARGET").expect("cargo sets TARGET");
    let is = |prefix| target.starts_with(prefix);
    let profile = choice("EMB_PROFILE", &["base", "tiny", "isolated"], "base");
    let tiny = profile == "tiny";
    // The sim port has no partitions, so that an isolated firmware's logic can still be tested on it.
    let isolated = profile == "isolated" && is("thumb");
    if isolated && !is("thumbv8m.main") {
        refuse(
            "EMB_PROFILE",
            profile,
            "base or tiny: partitions need the MPU of a thumbv8m.main core",
        );
    }
    let by_profile = |base, small| if tiny { small } else { base };
    let debug = env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some();
    let priorities = number("EMB_PRIORITIES", 4..=256, by_profile(32, 8));
    let notify_bits = choice(
        "EMB_NOTIFY_BITS",
        &["8", "16", "32"],
        if tiny { "8" } else { "32" },
    );
    let time_bits = choice(
        "EMB_TIME_BITS",
        &["32", "64"],
        if tiny { "32" } else { "64" },
    );
    // Unoptimised, a system call takes several kilobytes of a stack whose overflow stops the system.
    if isolated && env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        refuse(
            "opt-level",
            "0",
            "1 or more under [profile.dev] in Cargo.toml: partitions need it",
        );
    }
    if isolated && time_bits != "64" {
        refuse("EMB_TIME_BITS", time_bits, "64 in the isolated profile");
    }
    let system_queue = number("EMB_SYSTEM_QUEUE", 0..=1, by_profile(1, 0)) == 1;
    let most_interrupts = if is("thumbv6m") {
        32
    } else if is("thumbv8m") {
        480
    } else {
        240
    };
    let interrupts = number("EMB_INTERRUPTS", 0..=most_interrupts, most_interrupts);

    // Every core with BASEPRI has its top three bits. A lower bit might read as zero, and mask nothing.
    let ceiling = choice(
        "EMB_CEILING",
        &["0", "32", "64", "96", "128", "160", "192", "224"],
        "0",
    );
    if ceiling != "0" && (is("thumbv6m") || is("thumbv8m.base")) {
        refuse(
            "EMB_CEILING",
            ceiling,
            "0, because this core has no BASEPRI",
        );
    }

    // On the sim port they cost no time, and a test needs no setting to use them.
    let protected = isolated || !tiny && !is("thumb");
    let accounting = setting("EMB_ACCOUNTING");
    let by_default = protected && accounting.as_deref() != Some("0");
    let budgets = number("EMB_BUDGETS", 0..=1, by_default.into()) == 1;
    let accounting = number("EMB_ACCOUNTING", 0..=1, (protected || budgets).into()) == 1;
    if budgets && !accounting {
        refuse("EMB_ACCOUNTING", "0", "1, because EMB_BUDGETS is 1");
    }

    let constants = [
        ("TINY", "bool", tiny.to_string()),
        (
            "CHECKED",
            "bool",
            (number("EMB_CHECKED", 0..=1, debug.into()) == 1).to_string(),
        ),
        ("PRIORITIES", "usize", priorities.to_string()),
        (
            "TICK_NS",
            "u32",
            number("EMB_TICK_NS", 1..=1_000_000_000, 1000).to_string(),
        ),
        (
            "IDLE_STACK",
            "usize",
            stack("EMB_IDLE_STACK", by_profile(512, 256)),
        ),
        (
            "SYSTEM_QUEUE_STACK",
            "usize",
            stack("EMB_SYSTEM_QUEUE_STACK", 2048),
        ),
        (
            "SYSTEM_QUEUE_PRIORITY",
            "u8",
            number(
                "EMB_SYSTEM_QUEUE_PRIORITY",
                0..=priorities - 1,
                priorities - 2,
            )
            .to_string(),
        ),
        (
            "SPILL_BYTES",
            "usize",
            number("EMB_SPILL_BYTES", 288..=4096, by_profile(2048, 512)).to_string(),
        ),
        (
            "CRASH_BYTES",
            "usize",
            number("EMB_CRASH_BYTES", 512..=32768, by_profile(1280, 640))
                .next_multiple_of(4)
                .to_string(),
        ),
        (
            "EMBASSY_WAKERS",
            "usize",
            number("EMB_EMBASSY_WAKERS", 1..=256, 8).to_string(),
        ),
        ("INTERRUPTS", "usize", interrupts.to_string()),
        ("CEILING", "u8", ceiling.to_owned()),
        (
            "THREAD_SLOTS",
            "usize",
            number("EMB_THREAD_SLOTS", 0..=64, by_profile(2, 0)).to_string(),
        ),
        (
            "INHERITANCE_DEPTH",
            "usize",
            number("EMB_INHERITANCE_DEPTH", 1..=256, 8).to_string(),
        ),
        (
            "SHORTEST_PERIOD_US",
            "u32",
            number("EMB_SHORTEST_PERIOD_US", 1..=60_000_000, 100).to_string(),
        ),
        (
            "TIMESLICE_US",
            "u32",
            number("EMB_TIMESLICE_US", 0..=60_000_000, 0).to_string(),
        ),
        (
            "TIMESLICE_PRIORITY",
            "u8",
            number("EMB_TIMESLICE_PRIORITY", 0..=priorities - 1, 0).to_string(),
        ),
        ("ACCOUNTING", "bool", accounting.to_string()),
        ("BUDGETS", "bool", budgets.to_string()),
        (
            "BUDGET_REFILLS",
            "usize",
            number("EMB_BUDGET_REFILLS", 2..=32, 2).to_string(),
        ),
        (
            "TRACE_CLASSES_LEFT_OUT",
            "crate::trace::Classes",
            classes_left_out(),
        ),
    ];
    let mut config = format!(
        "pub(crate) type BitWord = u{notify_bits};\npub(crate) type Tick = u{time_bits};\n"
    );
    for (name, of, value) in constants {
        let variable = if name == "TINY" { "PROFILE" } else { name };
        writeln!(
            config,
            "/// Set by `EMB_{variable}`.\npub const {name}: {of} = {value};"
        )
        .unwrap();
    }
    writeln!(
        config,
        "#[cfg(feature = \"trace\")]\npub(crate) const MOST_INTERRUPTS: usize = {most_interrupts};"
    )
    .unwrap();
    // VTOR wants a table aligned to its size, rounded up to a power of two.
    let alignment = ((16 + interrupts) * 4).next_power_of_two().max(256);
    writeln!(config, "#[cfg(all(target_os = \"none\", feature = \"trace\"))]\n#[repr(align({alignment}))]\npub(crate) struct VectorAlignment;").unwrap();
    let out = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("config.rs"), config).expect("OUT_DIR is writable");

    for (name, on) in [
        ("emb_system_queue", system_queue),
        ("emb_accounting", accounting),
        ("emb_budgets", budgets),
        ("emb_isolated", isolated),
        (
            "emb_small",
            env::var("OPT_LEVEL").is_ok_and(|level| level != "2" && level != "3"),
        ),
        ("emb_ceiling", ceiling != "0" && is("thumb")),
        ("emb_baseline", is("thumbv6m") || is("thumbv8m.base")),
        ("emb_v8m", is("thumbv8m")),
        // These cores may have an FPU or a cache, whatever floating-point ABI the target has.
        (
            "emb_mainline_extras",
            is("thumbv7em") || is("thumbv8m.main"),
        ),
    ] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if on {
            println!("cargo::rustc-cfg={name}");
        }
    }
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().map(|value| value.trim().to_lowercase())
}

fn refuse(name: &str, value: &str, allowed: &str) -> ! {
    println!("cargo::error={name} is \"{value}\"; set it to {allowed}");
    process::exit(0)
}

fn choice(name: &str, allowed: &[&'static str], default: &'static str) -> &'static str {
    let Some(value) = setting(name) else {
        return default;
    };
    let found = allowed.iter().find(|&&choice| choice == value);
    found.unwrap_or_else(|| refuse(name, &value, &format!("one of {}", allowed.join(", "))))
}

fn number(name: &str, allowed: RangeInclusive<u32>, default: u32) -> u32 {
    let Some(value) = setting(name) else {
        return default;
    };
    let found = value
        .replace('_', "")
        .parse()
        .ok()
        .filter(|number| allowed.contains(number));
    found.unwrap_or_else(|| {
        refuse(
            name,
            &value,
            &format!("a number from {} to {}", allowed.start(), allowed.end()),
        )
    })
}

fn stack(name: &str, default: u32) -> String {
    number(name, 256..=1 << 24, default)
        .next_multiple_of(8)
        .to_string()
}

fn classes_left_out() -> String {
    const NAME: &str = "EMB_TRACE_CLASSES_LEFT_OUT";
    const OPTIONAL: [&str; 6] = ["interrupt", "notify", "work", "sync", "timer", "user"];
    let mut expression = "crate::trace::Classes::NONE".to_owned();
    let list = setting(NAME).unwrap_or_default();
    for class in list.split([',', ' ']).filter(|class| !class.is_empty()) {
        if !OPTIONAL.contains(&class) {
            refuse(NAME, &list, &format!("a list of {}", OPTIONAL.join(", ")));
        }
        write!(
            expression,
            ".with(crate::trace::Classes::{})",
            class.to_uppercase()
        )
        .unwrap();
    }
    expression
}
