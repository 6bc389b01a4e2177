//! Hiding what merely looks secret. Known secrets never reach the files; these did.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::journal::is_secret_name;
use crate::text;
use crate::wire::json;

pub const MASK: &str = "••••••••";

/// The last group that matches is the secret.
static LOOKS_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        r"\b((?:sk|rk|pk)[-_][\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{20,})",
        r"\b(xox[abprs]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|(?:hf|npm)_[A-Za-z0-9]{30,})",
        r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"PRIVATE KEY-----((?:\\n|[\sA-Za-z0-9+/=])+)",
        r"(?i:\bbearer) +([\w.~+/=-]{12,})",
        r#"://[^/\s:@"]+:([^/\s@"]+)@"#,
        r#"(?i:(?:api|access|private|secret)[-_]?key|[A-Z]_KEY|token|secret|passw(?:or)?d)\\?"? ?[:=] ?\\?["']?([\w.~+/=!@#$%^*-]{8,})"#,
    ];
    Regex::new(&shapes.join("|")).expect("the pattern is fixed")
});

/// Whether to hide what looks secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Secrets {
    #[default]
    Masked,
    Revealed,
}

impl Secrets {
    pub fn text(self, text: &str) -> Cow<'_, str> {
        if self == Secrets::Revealed {
            return text.into();
        }
        LOOKS_SECRET.replace_all(text, |found: &Captures<'_>| {
            let secret = found.iter().flatten().last().map_or(&found[0], |secret| secret.as_str());
            json::splice(&found[0], &mut [(secret, MASK)])
        })
    }

    /// One line of at most `limit` bytes that is safe to draw. Only that much is searched, with a
    /// margin so that a secret which the cut would split is still recognised.
    pub fn line(self, text: &str, limit: usize) -> String {
        let masked = self.text(&text[..text.floor_char_boundary(limit + 256)]);
        text::printable(&text::clip(&masked, limit)).into_owned()
    }

    /// Whether a member's string is hidden whole, for its name alone.
    pub fn hides_member(self, key: &str, value: &str) -> bool {
        let is_plain = ["key", "keys", "keyword", "progressToken"].contains(&key);
        let is_password = key.to_ascii_lowercase().contains("passw");
        self == Secrets::Masked
            && !value.is_empty()
            && !value.starts_with("[redacted:")
            && (is_password || value.len() >= 12 && !is_plain && is_secret_name(key))
    }

    /// The same as [`Secrets::line`], for JSON.
    pub fn json_line(self, source: &str, limit: usize) -> String {
        let head = &source[..source.floor_char_boundary(limit + 256)];
        text::clip(&self.json(head), limit).into_owned()
    }

    /// Valid JSON, still valid, and safe to print.
    pub fn json(self, source: &str) -> String {
        let (mut out, mut key, mut previous) = (String::with_capacity(source.len()), "", "");
        for token in json::tokens(source) {
            if token == ":" {
                key = previous.trim_matches('"');
            }
            match token.strip_prefix('"').map(|rest| rest.strip_suffix('"').unwrap_or(rest)) {
                Some(value) if previous == ":" && self.hides_member(key, value) => {
                    out.push_str(&json::quote(MASK));
                }
                Some(_) => self.text(token).chars().for_each(|character| match character {
                    _ if text::steers_terminal(character) => {
                        out.push_str(&format!("\\u{:04x}", u32::from(character)));
                    }
                    _ => out.push(character),
                }),
                None => out.push_str(&text::printable(token)),
            }
            previous = token;
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn familiar_shapes_are_masked_and_prose_is_not() {
        let masked = |text: &str| Secrets::Masked.text(text).into_owned();
        assert_eq!(masked(&format!("use ghp_{} now", "a".repeat(36))), format!("use {MASK} now"));
        assert_eq!(
            masked("Authorization: Bearer abcdef123456"),
            format!("Authorization: Bearer {MASK}")
        );
        assert_eq!(masked("DB_PASSWORD=hunter2hunter2\nok"), format!("DB_PASSWORD={MASK}\nok"));
        let prose = "the task-management-system-overview has a token: one key each";
        assert_eq!(masked(prose), prose);
    }

    #[test]
    fn masked_json_is_still_json_and_steers_no_terminal() {
        let source = "{\"password\":\"x\",\"key\":\"Enter the building\",\"n\":\"\u{9b}2J token=abcdefgh\\n\"}";
        assert_eq!(
            Secrets::Masked.json(source),
            format!(
                r#"{{"password":"{MASK}","key":"Enter the building","n":"\u009b2J token={MASK}\n"}}"#
            )
        );
    }

    #[test]
    fn a_secret_across_the_cut_is_masked() {
        assert_eq!(Secrets::Masked.line(&format!("a sk-{}", "b".repeat(40)), 12), "a •••…");
    }
}
