//! The suite on the sim port, with the kernel's invariants checked after every step.

use std::process::Command;
use std::sync::Arc;

use emb::sim::Sim;
use emb_board::repository;
use emb_decoder::input::Input;
use emb_decoder::model::{Model, ThreadState};
use emb_decoder::session::Session;
use emb_decoder::snapshot::{Layout, Snapshot};
use emb_demo::{SimMemory, SimSymbols};
use emb_trace_format::{Lifecycle, ObjectType};

use crate::support::{NOT_IN_TINY, RELEASE, assert_all_passed, output, simulator};

#[test]
fn checked() {
    let failed: Vec<_> = emb_conformance::cases()
        .filter_map(|case| Some((case.name, emb_conformance::sim::run(&case, |_| ()).err()?)))
        .collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn release() {
    assert_all_passed(&output(&mut Command::new(&*RELEASE)), &[]);
}

#[test]
fn tiny() {
    let tiny = simulator(repository(), "tiny", &[], &[("EMB_PROFILE", "tiny")]);
    assert_all_passed(&output(&mut Command::new(tiny)), &NOT_IN_TINY);
}

/// After each case, the state that the decoder infers from the events must be the state that a
/// debugger reads through the descriptor.
#[test]
fn the_trace_and_the_descriptor_agree_on_every_object() {
    let mut seen = Vec::new();
    for case in emb_conformance::cases() {
        let compare = |sim: &mut Sim| {
            let (session, snapshot) = decode(sim);
            println!("{}", case.name);
            compare_threads(session.model(), &snapshot);
            compare_objects(session.model(), &snapshot);
            seen.extend(snapshot.objects.iter().map(|object| object.level.of));
        };
        emb_conformance::sim::run(&case, compare).unwrap();
    }
    // Threads and work queues are compared as threads, and only a partition's reset gives an item a type.
    let unseen: Vec<_> = (0..)
        .map_while(ObjectType::from_code)
        .filter(|of| !seen.contains(of))
        .collect();
    assert_eq!(
        unseen,
        [ObjectType::WorkQueue, ObjectType::Thread, ObjectType::Work]
    );
}

fn decode(sim: &mut Sim) -> (Session, Snapshot) {
    sim.seal_trace();
    let mut session = Session::new(Arc::new(SimSymbols(sim.names())));
    session.feed(&Input::Trace(sim.read_trace(usize::MAX)), &mut ());
    let layout = Layout::read(&mut SimMemory(sim), sim.descriptor_address()).unwrap();
    (
        session,
        Snapshot::read_stopped(&mut SimMemory(sim), &layout).unwrap(),
    )
}

fn compare_threads(model: &Model, snapshot: &Snapshot) {
    assert_eq!(
        (model.health().contradictions, &*snapshot.problems),
        (0, &[][..])
    );
    assert_eq!(model.event_count(), snapshot.recorder.unwrap().count);
    for real in &snapshot.threads {
        let traced = &model[model.threads().find(real.id).unwrap()];
        let wait = traced
            .wait()
            .map(|wait| (wait.reason, wait.object.map(|object| model[object].id)));
        assert_eq!(wait, real.wait.map(|wait| (wait.reason, wait.object)));
        assert_eq!(
            traced.state == ThreadState::Terminated,
            real.lifecycle == Lifecycle::Terminated
        );
        assert_eq!(
            (traced.suspended, traced.bits.word()),
            (Some(real.suspended), Some(real.pending))
        );
        if !traced.is_idle() {
            assert_eq!(
                (traced.base_priority, traced.priority),
                (Some(real.base_priority), Some(real.priority))
            );
        }
    }
}

fn compare_objects(model: &Model, snapshot: &Snapshot) {
    for real in snapshot.objects.iter().filter(|object| !object.destroyed) {
        let traced = &model[model.objects().find(real.id).unwrap()];
        let binding = traced
            .binding
            .flatten()
            .map(|binding| (model[binding.thread].id, binding.bit));
        assert_eq!(
            (traced.owner.flatten().map(|owner| model[owner].id), binding),
            (real.owner, real.binding)
        );
        match (traced.kind, traced.level) {
            (Some(of), Some(value)) => assert_eq!((of, value), (real.level.of, real.level.value)),
            // Only hand-offs and waits have touched it, and those carry no level.
            _ => assert_eq!(real.level.value, 0),
        }
    }
}
