//! Tells which program the process was called as, and reads its arguments in that program's way.

use std::{env, ffi::OsString, path::Path, process};

use clap::{Args, Command, CommandFactory, FromArgMatches, error::ErrorKind};

use super::{Cli, obeyed, output};
use crate::{
    cluster::Access,
    npd::{
        flags::{ExporterFlags, MonitorFlags},
        health, log_counter, pflag,
    },
};

const DETECTOR: &str = "node-problem-detector";
const KUBECTL_PLUGIN: &str = "kubectl-nodevigil";

pub(super) enum Program {
    Nodevigil(Box<Cli>),
    LogCounter(log_counter::Flags),
    HealthChecker(health::Flags),
}

/// Exits after a mistake, `--help` or `--version`.
pub(super) fn read() -> Program {
    let mut words: Vec<_> = env::args_os().collect();
    if is_called("log-counter", &mut words) {
        Program::LogCounter(parse_as_go_does(log_counter::Flags::command(), words))
    } else if is_called("health-checker", &mut words) {
        Program::HealthChecker(parse_as_go_does(health::Flags::command(), words))
    } else {
        Program::Nodevigil(Box::new(read_own(words)))
    }
}

fn read_own(mut words: Vec<OsString>) -> Cli {
    let program = words.first().and_then(|path| Path::new(path).file_stem());
    if program.is_some_and(|program| program == KUBECTL_PLUGIN) {
        // With no command it gives its help, and starts no agent on a laptop.
        let command = Cli::command()
            .bin_name("kubectl nodevigil")
            .subcommand_required(true)
            .arg_required_else_help(true);
        return try_parse(obeyed::with_fitting_help(command), words)
            .unwrap_or_else(|error| error.exit());
    }
    if is_called(DETECTOR, &mut words) {
        return as_detector(words);
    }
    // A mistyped command must not start the agent.
    let begins_well = words.get(1).is_some_and(|first| {
        first.as_encoded_bytes().starts_with(b"-")
            || Cli::command().find_subcommand(first).is_some()
    });
    if begins_well && has_detector_flag(&words) {
        as_detector(words)
    } else {
        try_parse(obeyed::with_fitting_help(Cli::command()), words)
            .unwrap_or_else(|error| error.exit())
    }
}

/// By the link's name, or by a first word, which then takes the name's place.
fn is_called(name: &str, words: &mut Vec<OsString>) -> bool {
    if words.get(1).is_some_and(|first| first == name) {
        words.remove(0);
    }
    let program = words.first().and_then(|path| Path::new(path).file_name());
    program.is_some_and(|program| program == name)
}

fn has_detector_flag(words: &[OsString]) -> bool {
    let flags = ExporterFlags::augment_args(MonitorFlags::augment_args(Command::new(DETECTOR)));
    let mut names = words
        .iter()
        .filter_map(|word| word.to_str()?.strip_prefix("--")?.split('=').next());
    names.any(|name| flags.get_arguments().any(|arg| pflag::is_named(arg, name)))
}

fn as_detector(words: Vec<OsString>) -> Cli {
    let mut command = Cli::command()
        .mut_arg("port", |arg| arg.default_value("20256"))
        .mut_arg("prometheus_port", |arg| arg.default_value("20257"));
    // In such a pod KUBECONFIG is meant for the plugins.
    if Access::for_agent(None).is_some() {
        command = command.mut_arg("kubeconfig", |arg| arg.env(None));
    }
    let mut cli: Cli = parse_as_go_does(command, words);
    cli.shared.stands_in = true;
    cli
}

fn try_parse<T: FromArgMatches>(
    mut command: Command,
    words: Vec<OsString>,
) -> Result<T, clap::Error> {
    let matches = command.try_get_matches_from_mut(words)?;
    match obeyed::refusal(&command, &matches) {
        Some(cause) => Err(command.error(ErrorKind::ArgumentConflict, cause)),
        None => T::from_arg_matches(&matches),
    }
}

fn parse_as_go_does<T: FromArgMatches>(command: Command, mut words: Vec<OsString>) -> T {
    let (flags, ignored) = pflag::rewrite(&command, words.split_off(1));
    for word in ignored {
        eprintln!(
            "warning: the argument {:?} is ignored",
            word.to_string_lossy()
        );
    }
    let command = command.args_override_self(true);
    try_parse(command, [words, flags].concat()).unwrap_or_else(|error| {
        if error.kind() == ErrorKind::DisplayVersion {
            let _ = output::line(env!("CARGO_PKG_VERSION"));
            process::exit(0);
        }
        error.exit()
    })
}
