//! The agents: where each keeps its servers, and how it spells them.

use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexSet;

#[derive(Debug)]
pub struct Agent {
    /// What to type on the command line.
    pub id: &'static str,
    pub name: &'static str,
    /// Each in one of the folders of its [`Base`].
    pub(super) user_files: &'static [(Base, &'static str)],
    pub(super) project_files: &'static [&'static str],
    /// The paths to the tables of servers. `*` stands for any project.
    pub(super) sections: &'static [&'static [&'static str]],
    /// Whether `command` is one list, which holds the arguments too.
    pub(super) has_one_list: bool,
    pub(super) env_key: &'static str,
    pub(super) urls: Option<UrlSpelling>,
    pub(super) timeout: Option<Timeout>,
    /// Whether it starts servers without the `PATH` of the person's shell.
    pub(super) has_bare_path: bool,
}

#[derive(Debug)]
pub(super) enum Base {
    Home,
    /// The folder that a variable names, or else this one in the home.
    Moved(&'static str, &'static str),
    /// Where desktop apps keep their settings, on macOS or on Linux.
    Desktop,
}

#[derive(Debug)]
pub(super) struct UrlSpelling {
    /// The address's key where the entry has a `type`, and where it has none.
    pub keys: [&'static str; 2],
    pub headers_key: &'static str,
    /// The `type` of an entry with an address, and of one with a command.
    pub types: [&'static str; 2],
    /// Whether an entry without a type is taken for a command.
    pub needs_type: bool,
}

/// How long the agent waits for a call. What only users report is left out: a timeout that is too
/// short would make delivered answers count as lost.
#[derive(Debug)]
pub(super) struct Timeout {
    pub key: &'static str,
    pub unit: Duration,
    /// A setting for all of the file's servers.
    pub file_key: Option<&'static str>,
    pub default: Option<Duration>,
    pub longest: Duration,
}

const XDG: Base = Base::Moved("XDG_CONFIG_HOME", ".config");

const URLS: UrlSpelling = UrlSpelling {
    keys: ["url", "url"],
    headers_key: "headers",
    types: ["http", "stdio"],
    needs_type: false,
};

const MILLISECONDS: Timeout = Timeout {
    key: "timeout",
    unit: Duration::from_millis(1),
    file_key: None,
    default: None,
    longest: Duration::MAX,
};

const SECONDS: Timeout = Timeout { unit: Duration::from_secs(1), ..MILLISECONDS };

const USUAL: Agent = Agent {
    id: "",
    name: "",
    user_files: &[],
    project_files: &[],
    sections: &[&["mcpServers"]],
    has_one_list: false,
    env_key: "env",
    urls: Some(URLS),
    timeout: None,
    has_bare_path: false,
};

pub static AGENTS: [Agent; 9] = [
    Agent {
        id: "claude-code",
        name: "Claude Code",
        user_files: &[(Base::Moved("CLAUDE_CONFIG_DIR", ""), ".claude.json")],
        project_files: &[".mcp.json"],
        sections: &[&["mcpServers"], &["projects", "*", "mcpServers"]],
        urls: Some(UrlSpelling { needs_type: true, ..URLS }),
        timeout: Some(MILLISECONDS),
        ..USUAL
    },
    Agent {
        id: "claude-desktop",
        name: "Claude Desktop",
        user_files: &[(Base::Desktop, "Claude/claude_desktop_config.json")],
        urls: None,
        has_bare_path: true,
        ..USUAL
    },
    Agent {
        id: "codex",
        name: "Codex",
        user_files: &[(Base::Moved("CODEX_HOME", ".codex"), "config.toml")],
        project_files: &[".codex/config.toml"],
        sections: &[&["mcp_servers"]],
        urls: Some(UrlSpelling { headers_key: "http_headers", ..URLS }),
        timeout: Some(Timeout {
            key: "tool_timeout_sec",
            default: Some(Duration::from_secs(300)),
            ..SECONDS
        }),
        ..USUAL
    },
    Agent {
        id: "cursor",
        name: "Cursor",
        user_files: &[(Base::Home, ".cursor/mcp.json")],
        project_files: &[".cursor/mcp.json"],
        ..USUAL
    },
    Agent {
        id: "gemini",
        name: "Gemini CLI",
        user_files: &[(Base::Home, ".gemini/settings.json")],
        project_files: &[".gemini/settings.json"],
        urls: Some(UrlSpelling { keys: ["url", "httpUrl"], ..URLS }),
        timeout: Some(Timeout { default: Some(Duration::from_secs(600)), ..MILLISECONDS }),
        ..USUAL
    },
    Agent {
        id: "opencode",
        name: "opencode",
        user_files: &[(XDG, "opencode/opencode.json"), (XDG, "opencode/opencode.jsonc")],
        project_files: &["opencode.json", "opencode.jsonc"],
        sections: &[&["mcp"], &["mcp", "servers"]],
        has_one_list: true,
        env_key: "environment",
        urls: Some(UrlSpelling { types: ["remote", "local"], ..URLS }),
        ..USUAL
    },
    Agent {
        id: "vscode",
        name: "VS Code",
        user_files: &[(Base::Desktop, "Code/User/mcp.json")],
        project_files: &[".vscode/mcp.json"],
        sections: &[&["servers"]],
        ..USUAL
    },
    Agent {
        id: "windsurf",
        name: "Windsurf",
        user_files: &[(Base::Home, ".codeium/windsurf/mcp_config.json")],
        urls: Some(UrlSpelling { keys: ["serverUrl", "serverUrl"], ..URLS }),
        ..USUAL
    },
    Agent {
        id: "zed",
        name: "Zed",
        user_files: &[(XDG, "zed/settings.json")],
        sections: &[&["context_servers"]],
        timeout: Some(Timeout {
            file_key: Some("context_server_timeout"),
            default: Some(Duration::from_secs(60)),
            longest: Duration::from_secs(600),
            ..SECONDS
        }),
        ..USUAL
    },
];

impl Agent {
    /// By its id or its name, in any case: `vscode`, `VS Code`, `gemini-cli`.
    pub fn named(typed: &str) -> Result<&'static Agent, String> {
        let plain = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
        let is_meant = |agent: &&Agent| [agent.id, agent.name].map(plain).contains(&plain(typed));
        AGENTS.iter().find(is_meant).ok_or_else(|| {
            let ids: Vec<_> = AGENTS.iter().map(|agent| agent.id).collect();
            format!("the agents are {}", ids.join(", "))
        })
    }

    /// `Codex, Cursor and Zed`, each once. None for no names.
    pub fn listed<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
        let names = Vec::from_iter(names.collect::<IndexSet<_>>());
        Some(match names.split_last()? {
            (only, []) => only.to_string(),
            (last, others) => format!("{} and {last}", others.join(", ")),
        })
    }

    /// Where the person's own config may be.
    pub fn user_paths(&self) -> Vec<PathBuf> {
        let within = |(base, file): &(Base, &'static str)| {
            base.folders().into_iter().map(|folder| folder.join(file)).collect::<Vec<_>>()
        };
        self.user_files.iter().flat_map(within).collect()
    }
}

impl Base {
    fn folders(&self) -> Vec<PathBuf> {
        let in_home = |folder: &str| Some(std::env::home_dir()?.join(folder));
        match self {
            Base::Home => Vec::from_iter(in_home("")),
            Base::Moved(variable, usual) => {
                let moved = std::env::var_os(variable).filter(|folder| !folder.is_empty());
                Vec::from_iter(moved.map(PathBuf::from).or_else(|| in_home(usual)))
            }
            Base::Desktop => {
                XDG.folders().into_iter().chain(in_home("Library/Application Support")).collect()
            }
        }
    }
}
