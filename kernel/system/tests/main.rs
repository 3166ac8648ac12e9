//! What a description may say. `tests/isolation` links and runs what is generated.

use emb_system::generate;

const SAMPLE: &str = include_str!("system.toml");

fn edited(old: &str, new: &str) -> String {
    assert!(SAMPLE.contains(old), "the sample has no {old}");
    SAMPLE.replacen(old, new, 1)
}

/// Asserts that with `old` changed to `new`, the error is at `place` and says each of `words`.
#[track_caller]
fn refused(old: &str, new: &str, place: &str, words: &[&str]) {
    let message = generate("app", &edited(old, new)).unwrap_err().to_string();
    assert!(message.starts_with(&format!("{place}: ")), "{message}");
    assert!(words.iter().all(|it| message.contains(it)), "{message}");
}

#[test]
fn other_spellings_mean_the_same() {
    let expected = generate("app", SAMPLE).unwrap();
    for text in [
        format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")),
        edited("\"64K\"", "65536"),
        edited("\"64K\"", "\"64 KiB\""),
        edited("0x3810_0000", "\"0x3810_0000\""),
        edited("\"sensor::STACK\"", "\" crate::sensor::STACK\""),
        edited(
            "[partition.sensor]",
            "[partition.sensor]\nmodules = [\"sensor\"]",
        ),
        edited(
            "\"sensor::PORTS[0..2].rx_work\"",
            "\"sensor::PORTS[0].rx_work\", \"sensor::PORTS[ 01 ].rx_work\", \"sensor::MAIN\"",
        ),
    ] {
        assert!(generate("app", &text).unwrap() == expected, "{text}");
    }
}

#[test]
fn too_many_windows_name_the_partition_and_what_to_drop() {
    let words = [
        "`sensor` has 3 windows",
        "room for 2",
        "Drop 1",
        "`settings`",
    ];
    refused("grants = [", "mpu_regions = 5\ngrants = [", "27:49", &words);
    assert!(generate("app", &edited("grants = [", "mpu_regions = 6\ngrants = [")).is_ok());
    refused(
        "grants = [",
        "mpu_regions = 2\ngrants = [",
        "3:15",
        &["needs 3"],
    );
}

#[test]
fn unknown_words_are_refused_where_they_stand() {
    refused("quiesce", "quiece", "28:1", &["quiece", "quiesce"]);
    refused("[device]", "[devices]", "11:2", &["devices"]);
    refused("\"halt\"", "\"stop\"", "36:12", &["stop", "escalate"]);
    refused("[\"send\"]", "[\"post\"]", "25:30", &["post", "send"]);
    refused(
        "uart0 = \"write\"",
        "uart1 = \"write\"",
        "26:13",
        &["[device.uart1]"],
    );
    refused(
        "uart0 = \"write\"",
        "logger = \"write\"",
        "26:13",
        &["no region"],
    );
    refused("\"64K\"", "\"64Q\"", "8:43", &["64Q", "\"2M\""]);
    refused("\"64K\"", "\"4096M\"", "8:43", &["32 bits"]);
}

#[test]
fn only_paths_and_places_reach_the_generated_code() {
    refused("silence_uart", "|| loop {}", "28:11", &["not a Rust path"]);
    for place in [
        "sensor::get()",
        "sensor::A[I]",
        "sensor::A.",
        "super::A",
        "",
    ] {
        refused("sensor::STACK", place, "23:47", &["not a static"]);
    }
    refused("[0..2]", "[2..2]", "24:11", &["from 1 to 4096"]);
    refused(
        "[partition.logger]",
        "[partition.my-log]",
        "30:12",
        &["cannot be a name"],
    );
}

#[test]
fn devices_are_aligned_and_apart_from_memory_and_the_system_space() {
    refused("0x5020_0000", "0x5020_0010", "12:20", &["32 bytes"]);
    refused("\"4K\"", "20", "12:40", &["32 bytes"]);
    refused("\"4K\"", "0", "12:40", &["empty"]);
    refused(
        "0x5020_0000",
        "0xe000_e000",
        "12:20",
        &["system control space"],
    );
    refused(
        "0x5020_0000",
        "0xdfff_ffe0",
        "12:20",
        &["system control space"],
    );
    refused(
        "0x5020_0000",
        "0x37ff_ffe0",
        "12:20",
        &["overlaps memory `ram`"],
    );
    let second = "uart0 = { origin = 0x5020_0000, size = \"4K\" }\nuart1 = { origin = 0x5020_0800,";
    refused(
        "uart0 = { origin = 0x5020_0000,",
        second,
        "13:20",
        &["device `uart0`"],
    );
}

#[test]
fn each_attribute_needs_its_memory() {
    refused(
        "[\"ram\", \"dma\"]",
        "[\"ram\"]",
        "15:1",
        &["`samples`", "dma"],
    );
    refused("[\"flash\"]", "[\"ram\"]", "5:1", &["\"flash\""]);
    refused("[\"flash\"]", "[\"flash\", \"ram\"]", "6:1", &["alone"]);
    refused(
        "= [\"dma\"]",
        "= [\"flash\"]",
        "15:1",
        &["cannot be in flash"],
    );
}

#[test]
fn a_static_has_one_home() {
    let settings = "[\"shared::settings\"]";
    refused(
        settings,
        "[\"sensor::inner\"]",
        "17:25",
        &["partition `sensor`"],
    );
    refused(settings, "[\"a::b\", \"a\"]", "17:33", &["overlaps `a::b`"]);
    refused(settings, "[\"system\"]", "17:25", &["kernel's own"]);
    for name in ["app", "emb"] {
        let crates = format!("crates = [\"{name}\"]");
        refused(
            "modules = [\"shared::settings\"]",
            &crates,
            "17:24",
            &["kernel's own"],
        );
    }
    refused("history = {", "Sensor = {", "16:1", &["another partition"]);
    refused(
        "\"SUPERVISOR\"",
        "\"sensor::BOSS\"",
        "2:14",
        &["privileged"],
    );
    refused(
        "sensor::STACK",
        "logger::SPARE",
        "23:47",
        &["not in a module of partition `sensor`"],
    );
    refused("grants = [", "objects = [", "3:12", &["partition's module"]);
}

#[test]
fn nothing_is_said_twice() {
    refused(
        ".rx_work\"",
        ".rx_work\", \"sensor::PORTS[1].rx_work\"",
        "24:43",
        &["twice"],
    );
    refused("sensor::STACK", "sensor::MAIN", "23:47", &["twice"]);
    refused(
        "{ \"logger::LINES\"",
        "{ \"sensor::OWN\"",
        "25:12",
        &["every right already"],
    );
    let both = "{ \"crate::logger::LINES\" = [], \"logger::LINES\"";
    refused("{ \"logger::LINES\"", both, "25:41", &["twice"]);
    let line = "interrupts = [{ line = \"pac::UART0\", thread = \"logger::T\", bits = \"B\" }]";
    refused("on_fault = \"halt\"", line, "36:24", &["delivered twice"]);
}

#[test]
fn objects_stay_out_of_read_only_and_retained_regions() {
    let words = ["`samples`", "`logger` may only read"];
    refused(
        "[\"logger::LINES\"]",
        "[\"samples::READY\"]",
        "3:11",
        &words,
    );
    refused(
        "[\"logger::LINES\"]",
        "[\"history::LOCK\"]",
        "3:11",
        &["never initialised"],
    );
}

#[test]
fn a_partition_runs_something_on_a_sound_kernel_stack() {
    refused(
        "\nqueues =",
        "\n# queues =",
        "30:12",
        &["nothing would run"],
    );
    refused("\"2K\"", "1001", "35:16", &["multiple of 8"]);
}

#[test]
fn no_cut_of_a_description_panics() {
    let refused = (0..SAMPLE.len()).filter(|&end| generate("app", &SAMPLE[..end]).is_err());
    assert!(refused.count() > SAMPLE.len() * 9 / 10);
}

#[test]
fn a_share_is_at_most_all() {
    refused(
        "kernel_stack = \"2K\"",
        "share = { percent = 101 }",
        "35:21",
        &["at most 100"],
    );
}

/// It runs itself as the build script, since that ends its process.
#[test]
fn wrong_settings_say_what_to_add() {
    const NAME: &str = "wrong_settings_say_what_to_add";
    if std::env::var_os("AS_BUILD_SCRIPT").is_some() {
        return emb_system::build("absent.toml");
    }
    let right = [
        ("TARGET", "thumbv8m.main-none-eabi"),
        ("EMB_PROFILE", "isolated"),
        (
            "CARGO_ENCODED_RUSTFLAGS",
            "-C\x1fllvm-args=-arm-global-merge=false",
        ),
    ];
    for (name, value, advice) in [
        ("TARGET", "thumbv7m-none-eabi", "build for thumbv8m.main"),
        ("EMB_PROFILE", "base", "under [env] in .cargo/config.toml"),
        (
            "CARGO_ENCODED_RUSTFLAGS",
            "",
            "add \"-Cllvm-args=-arm-global-merge=false\"",
        ),
        ("CARGO_PKG_NAME", "app", "cannot read absent.toml"),
    ] {
        let mut script = std::process::Command::new(std::env::current_exe().unwrap());
        script.args(["--exact", NAME, "--nocapture"]).envs(right);
        let output = script.env("AS_BUILD_SCRIPT", "1").env(name, value).output();
        let output = String::from_utf8(output.unwrap().stdout).unwrap();
        let error = output.split_once("cargo::error=");
        assert!(error.is_some_and(|(_, it)| it.contains(advice)), "{output}");
    }
}
