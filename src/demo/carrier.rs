//! The demo's carriers. Each server process is one session, and knows only what was proved on it.

use std::fs;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::sys::home::random_hex;

const UNPAIRED: &str = "A current paired carrier is required";
const CREDENTIAL_FILE: &str = "carrier-credential";

static PROVED: OnceLock<String> = OnceLock::new();

fn expiry() -> String {
    (Timestamp::now() + SignedDuration::from_mins(45)).to_string()
}

pub fn pair() -> Result<String> {
    let (id, credential) = (format!("pair_{}", random_hex()?), random_hex()?);
    fs::write(CREDENTIAL_FILE, &credential)?;
    Ok(json!({ "pendingId": id, "credential": credential, "expiresAt": expiry() }).to_string())
}

pub fn resume(credential: &str) -> Result<String> {
    ensure!(fs::read_to_string(CREDENTIAL_FILE)? == credential, UNPAIRED);
    let contract = json!({ "operations": ["worktree_write"], "scope": ["shop"] });
    let (id, validity) = (format!("carrier_{}", random_hex()?), json!({ "expiresAt": expiry() }));
    let carrier = json!({ "id": id, "version": 1, "contract": contract, "validity": validity });
    Ok(PROVED.get_or_init(|| carrier.to_string()).clone())
}

pub fn prepare() -> Result<String> {
    PROVED.get().context(UNPAIRED)?;
    Ok("The worktree is ready.".into())
}
