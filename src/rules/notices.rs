//! The words that a model reads: what ran, when, what did not, and what it can do next.

use crate::journal::{OpId, WarnReason};
use crate::state::{OpState, Operation};
use crate::sys::clock::Time;
use crate::text;
use crate::wire::json;

const LONGEST_RESULT: usize = 16 << 10;
const LONGEST_ARGUMENTS: usize = 500;

pub fn refusal(reason: &str) -> String {
    format!("[lanewatch] This request was not sent, and will not run later: {reason}.")
}

pub fn failure(reason: &str) -> String {
    format!("[lanewatch] No result is available: {reason}.")
}

pub fn in_doubt(reason: &str) -> String {
    format!(
        "[lanewatch] This call reached the server, but no result is available: {reason}. It may \
         already have happened, wholly or in part. Check first before you repeat it."
    )
}

pub fn replay(id: OpId, original: &Operation, now: Time) -> String {
    format!(
        "[lanewatch] This call was not run again. The same {} call was sent {} (operation {id}) \
         and took {}, but its result did not reach you. This is that result. To run it anew, make \
         the same call once more.",
        original.title(),
        when(original.began, now),
        text::duration(original.elapsed(now)),
    )
}

/// The value of the `_meta` key that marks a replay.
pub fn replay_mark(id: OpId, original: &Operation) -> String {
    format!(r#"{{"operation":"{id}","answeredAt":"{}"}}"#, original.ended.timestamp())
}

pub fn warning(
    reason: WarnReason,
    id: OpId,
    original: &Operation,
    result: Option<&str>,
    now: Time,
) -> String {
    let sent = when(original.began, now);
    let earlier = format!("The same call was sent {sent} (operation {id})");
    let what_happened = match reason {
        WarnReason::InDoubt => format!("{earlier}, and the server never answered it."),
        WarnReason::AnotherCaller | WarnReason::AnotherClient => {
            format!("Another session sent the same call {sent}, and did not get its result.")
        }
        WarnReason::Overtaken if original.state == OpState::InFlight => {
            format!("{earlier} and is still running, but you have changed other things since.")
        }
        WarnReason::Overtaken => format!(
            "{earlier} and finished, but you have changed other things since, so its result may \
             be out of date."
        ),
        WarnReason::Unusable => {
            format!("{earlier} and finished, but its result cannot be given to you as it was.")
        }
    };
    let quotation = result.map(|result| format!("\n\nIts result was:\n{}", quoted(result)));
    format!(
        "[lanewatch] This call was not run, because it may already have happened. {what_happened} \
         Check first whether it is still needed. If it is, make the same call once more, and it \
         will run.{}",
        quotation.unwrap_or_default()
    )
}

pub fn handed_over(
    id: OpId,
    original: &Operation,
    request: &str,
    result: &str,
    now: Time,
) -> String {
    let arguments = json::find(request, &["params", "arguments"]).unwrap_or("{}");
    format!(
        "[lanewatch] The user wants you to have the result of an earlier call, which may not have \
         reached you: {} {}, sent {} (operation {id}). It was not run again; to run it anew, make \
         that call.\n\nIts result was:\n{}",
        original.title(),
        text::clip(arguments, LONGEST_ARGUMENTS),
        when(original.began, now),
        quoted(result),
    )
}

fn when(at: Time, now: Time) -> String {
    format!("{} ago, at {}", text::duration(now.since(at)), at.timestamp().strftime("%H:%M:%S UTC"))
}

fn quoted(result: &str) -> String {
    match result.len().checked_sub(LONGEST_RESULT) {
        Some(cut @ 1..) => {
            format!(
                "{}\n({} more was cut.)",
                text::clip(result, LONGEST_RESULT),
                text::size(cut as u64)
            )
        }
        _ => result.to_owned(),
    }
}
