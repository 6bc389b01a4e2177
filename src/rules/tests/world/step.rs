//! What can happen next in a world, and how often it does.

use proptest::prelude::*;

use crate::sys::mishap::{Kind, Mishap};

/// Numbers pick among whatever there is at the time, so that any step can follow any other.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Connect {
        caller: usize,
        settings: usize,
        greets: bool,
    },
    Call {
        client: usize,
        path: usize,
        reads: bool,
        keyed: bool,
    },
    /// One of the last calls again, from whichever client.
    Retry {
        client: usize,
        call: usize,
    },
    Discover {
        client: usize,
    },
    Cancel {
        call: usize,
        timed_out: bool,
    },
    Progress {
        running: usize,
    },
    Finish {
        running: usize,
    },
    /// The client dies while the answer is on its way.
    LoseAnswer {
        running: usize,
    },
    CloseInput {
        client: usize,
    },
    KillClient {
        client: usize,
    },
    /// At a URL, one connection breaks.
    KillServer,
    Quirk(Quirk),
    Wait(&'static str),
    Sleep,
    SetClockBack,
    Order {
        order: usize,
        back: u64,
    },
    Checkpoint,
    Seal,
    Prune {
        seconds: u64,
    },
    /// `again` is how many changes the next keeper lives for.
    KillKeeper {
        again: Option<usize>,
    },
    Mishap(Mishap),
    MakeRoom,
}

/// How the server behaves from now on.
#[derive(Clone, Copy, Debug)]
pub enum Quirk {
    None,
    Ignores(&'static str),
    IgnoresEof,
    /// It exits at once or, at a URL, each request meets this fate.
    Down(usize),
}

/// Of clients, the server, the clock and the person.
pub fn traffic() -> impl Strategy<Value = Step> {
    let (pick, flag) = (|| 0..12_usize, any::<bool>);
    let seldom = || prop::bool::weighted(0.25);
    let quirk = prop_oneof![
        4 => Just(Quirk::None),
        1 => prop::sample::select(&["initialize", "server/discover", "tools/list", "ping"][..])
            .prop_map(Quirk::Ignores),
        1 => Just(Quirk::IgnoresEof),
        2 => pick().prop_map(Quirk::Down),
    ];
    prop_oneof![
        6 => (pick(), pick(), seldom())
            .prop_map(|(caller, settings, mute)| Step::Connect { caller, settings, greets: !mute }),
        12 => (pick(), 0..3_usize, seldom(), seldom())
            .prop_map(|(client, path, reads, keyed)| Step::Call { client, path, reads, keyed }),
        12 => (pick(), 0..3_usize).prop_map(|(client, call)| Step::Retry { client, call }),
        1 => pick().prop_map(|client| Step::Discover { client }),
        10 => (0..3_usize, seldom()).prop_map(|(call, stop)| Step::Cancel { call, timed_out: !stop }),
        2 => pick().prop_map(|running| Step::Progress { running }),
        9 => pick().prop_map(|running| Step::Finish { running }),
        2 => pick().prop_map(|running| Step::LoseAnswer { running }),
        3 => (pick(), flag()).prop_map(|(client, kills)| match kills {
            true => Step::KillClient { client },
            false => Step::CloseInput { client },
        }),
        2 => Just(Step::KillServer),
        2 => quirk.prop_map(Step::Quirk),
        5 => prop::sample::select(&["10ms", "600ms", "1s", "3s", "3s", "11s", "40m"][..])
            .prop_map(Step::Wait),
        1 => flag().prop_map(|back| if back { Step::SetClockBack } else { Step::Sleep }),
        1 => (pick(), 0..4_u64).prop_map(|(order, back)| Step::Order { order, back }),
        1 => Just(Step::Checkpoint),
    ]
}

/// The same, and the keeper's deaths and troubles with its files.
pub fn any_step() -> impl Strategy<Value = Step> {
    let kind = prop::sample::select(&[Kind::Death, Kind::Death, Kind::Glitch, Kind::FullDisk][..]);
    let mishap = (kind, 0..8_usize, prop::sample::select(&[0, 0, 30, 70, 100][..]))
        .prop_map(|(kind, after, percent)| Step::Mishap(Mishap { kind, after, percent }));
    prop_oneof![
        180 => traffic(),
        4 => prop::option::weighted(0.3, 0..8_usize).prop_map(|again| Step::KillKeeper { again }),
        8 => mishap,
        6 => Just(Step::MakeRoom),
        1 => Just(Step::Seal),
        1 => (0..5_u64).prop_map(|seconds| Step::Prune { seconds }),
    ]
}
