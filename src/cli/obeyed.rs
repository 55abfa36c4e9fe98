//! Which of the agent's flags each other command obeys. It refuses the rest, and its help hides them.

use clap::{Arg, ArgMatches, Command, parser::ValueSource};

/// The flags that name rules: `--config`, and node-problem-detector's monitors.
const RULES: [&str; 6] = [
    "config",
    "config.system-log-monitor",
    "config.custom-plugin-monitor",
    "config.system-stats-monitor",
    "system-log-monitors",
    "custom-plugin-monitors",
];

/// Those that a command hands down to its own subcommands.
const OWN_GLOBALS: [&str; 3] = ["node", "namespace", "output"];

fn obeys(command: &str, flag: &Arg) -> bool {
    let flag = flag.get_long().unwrap_or_default();
    let (own, takes_rules): (&[&str], _) = match command {
        "check" | "validate" => (&["host-root", "node-name"], true),
        "replay" => (&["host-root"], true),
        "cleanup" => (&["host-root", "node-name", "kubeconfig", "context"], true),
        "status" | "history" | "pods" => (
            &["host-root", "kubeconfig", "context", "address", "port"],
            false,
        ),
        "why" => (&["kubeconfig", "context", "port"], false),
        "drift" => (&["kubeconfig", "context"], false),
        "explain" => (&[], false),
        _ => return true,
    };
    own.contains(&flag) || (takes_rules && RULES.contains(&flag))
}

/// Names the first flag on the command line that its command would ignore.
pub fn refusal(top: &Command, matches: &ArgMatches) -> Option<String> {
    let (command, own) = matches.subcommand()?;
    let is_given = |matches: &ArgMatches, id: &str| {
        matches.ids().any(|known| known == id)
            && matches.value_source(id) == Some(ValueSource::CommandLine)
    };
    let mut given = top
        .get_arguments()
        .filter(|flag| is_given(matches, flag.get_id().as_str()));
    let asks_the_cluster = ["node", "all_nodes", "selector"]
        .iter()
        .any(|id| is_given(own, id));
    given.find_map(|flag| {
        let name = flag.get_long()?;
        let advice = match (command, name) {
            ("status", "address" | "port") if asks_the_cluster => " with --node or --all-nodes",
            ("status", "kubeconfig" | "context") if !asks_the_cluster => {
                " without --node or --all-nodes"
            }
            ("history" | "pods", "address") if asks_the_cluster => " with --node",
            ("history" | "pods", "kubeconfig" | "context") if !asks_the_cluster => {
                " without --node"
            }
            _ if obeys(command, flag) => return None,
            ("status" | "history" | "pods", "node-name") => ": give --node",
            ("cleanup", "shadow") => ": give --dry-run",
            ("status" | "cleanup", "apiserver-override") => {
                ", which only the agent takes: give --kubeconfig"
            }
            _ => "",
        };
        Some(format!("`{command}` does not obey --{name}{advice}"))
    })
}

pub fn with_fitting_help(mut top: Command) -> Command {
    // Only a built command has handed its global flags down.
    top.build();
    for command in top.get_subcommands_mut() {
        let name = command.get_name().to_owned();
        let own = command
            .get_arguments()
            .filter(|it| it.get_long().is_some_and(|it| OWN_GLOBALS.contains(&it)));
        let own: Vec<_> = own.map(|it| it.get_id().clone()).collect();
        let hide = |command: &mut Command| {
            *command = std::mem::take(command).mut_args(|flag| {
                let is_ignored =
                    flag.is_global_set() && !obeys(&name, &flag) && !own.contains(flag.get_id());
                let is_hidden = is_ignored || flag.is_hide_set();
                flag.hide(is_hidden)
            });
        };
        hide(command);
        command.get_subcommands_mut().for_each(hide);
    }
    top
}
