//! The command that a service runs: systemd.service(5) and systemd.exec(5).

use std::path::Path;

use super::{Assignments, Environment, cannot_read, service_section, words};
use crate::host::{Host, is_absent};

const SHELLS: [&str; 3] = ["sh", "bash", "dash"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// A word that holds `$` could not be resolved.
    pub words: Vec<String>,
    /// Why whole words may be missing.
    pub doubt: Option<String>,
}

/// The effective `ExecStart=`, with a `sh -c` script taken apart. Nothing if the unit has none.
pub fn command(host: &Host, unit: &str) -> Option<Command> {
    let section = match service_section(host, unit) {
        Ok(section) => section,
        Err(cause) => {
            let (words, doubt) = (Vec::new(), Some(cause));
            return Some(Command { words, doubt });
        }
    };
    let line = list(&section, "ExecStart", unit).pop()?;
    let (environment, mut doubt) = environment(host, &section, unit);
    let program = line.trim_start_matches(['@', '-', ':', '+', '!']);
    let mut command = words(program);
    if !line[..line.len() - program.len()].contains(':') {
        command = (command.iter().flat_map(|word| environment.expand(word))).collect();
    }
    if let [shell, .., option, script] = &command[..]
        && SHELLS.iter().any(|name| Path::new(shell).ends_with(name))
        && option.starts_with('-')
        && option.ends_with('c')
    {
        let script = words(script).into_iter();
        command = (script.flat_map(|word| environment.expand_in_shell(&word))).collect();
        if command.iter().any(|word| word.starts_with(['$', '`'])) {
            doubt = Some(format!("a shell makes up the flags of {unit}"));
        }
    }
    Some(Command {
        words: command,
        doubt,
    })
}

/// The values of a key that adds up. An empty one forgets those before it.
fn list(section: &Assignments, key: &str, unit: &str) -> Vec<String> {
    let mut values = Vec::new();
    for (_, value) in section.iter().filter(|(name, _)| name == key) {
        if value.is_empty() {
            values.clear();
        } else {
            values.push(with_specifiers(value, unit));
        }
    }
    values
}

/// The files win over `Environment=`, wherever they are named.
fn environment(host: &Host, section: &Assignments, unit: &str) -> (Environment, Option<String>) {
    let (mut environment, mut doubt) = (Environment::default(), None);
    for word in list(section, "Environment", unit)
        .iter()
        .flat_map(|line| words(line))
    {
        let pair = word.split_once('=');
        (environment.0).extend(pair.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    for entry in list(section, "EnvironmentFile", unit) {
        for path in host.matching(entry.trim_start_matches('-')) {
            match host.read_config(&path) {
                Ok(text) => environment.read_file(&text),
                Err(error)
                    if is_absent(&error) && entry.starts_with('-') && !entry.contains('$') => {}
                Err(error) => doubt = Some(cannot_read(Path::new(&path), &error)),
            }
        }
    }
    (environment, doubt)
}

/// A specifier that depends on the machine becomes a variable that nothing sets.
fn with_specifiers(value: &str, unit: &str) -> String {
    let (mut done, mut rest) = (String::new(), value.chars().peekable());
    while let Some(character) = rest.next() {
        let is_specifier =
            |next: &char| character == '%' && (next.is_ascii_alphabetic() || *next == '%');
        match rest.next_if(is_specifier) {
            None => done.push(character),
            Some(letter) => done.push_str(match letter {
                '%' => "%",
                'n' => unit,
                'N' | 'p' => unit.trim_end_matches(".service"),
                't' => "/run",
                'S' => "/var/lib",
                'E' => "/etc",
                'L' => "/var/log",
                _ => "${%}",
            }),
        }
    }
    done
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::host::fixture::Fixture;

    const VENDOR: &str = "/usr/lib/systemd/system/a-b.service";

    fn line(node: &Fixture) -> String {
        let Command { words, doubt } = command(&node.host, "a-b.service").unwrap();
        assert_eq!(doubt, None);
        words.join("|")
    }

    #[test]
    fn drop_ins_hide_their_namesakes_and_apply_by_name_across_folders() {
        let node = Fixture::with(&[(VENDOR, "[Service]\nExecStart=/x $A $B $C $D $E")]);
        for (path, variables) in [
            ("/usr/lib/systemd/system/a-b.service.d/10.conf", "A=hidden"),
            ("/etc/systemd/system/a-b.service.d/10.conf", "B=early"),
            ("/usr/lib/systemd/system/a-b.service.d/20.conf", "B=late"),
            ("/run/systemd/system/a-.service.d/30.conf", "C=prefix"),
            ("/etc/systemd/system/service.d/40.conf", "D=all"),
            ("/usr/lib/systemd/system/a-b.service.d/50.conf", "E=masked"),
            ("/etc/systemd/system/a-b.service.d/60.conf.bak", "E=backup"),
        ] {
            node.write(path, format!("[Service]\nEnvironment={variables}"));
        }
        let mask = node.path("/etc/systemd/system/a-b.service.d/50.conf");
        symlink("/dev/null", mask).unwrap();
        assert_eq!(line(&node), "/x|late|prefix|all");
    }

    #[test]
    fn only_the_last_exec_start_of_the_unit_that_hides_the_others_counts() {
        let own = "\u{feff}[Unit]\r\nExecStart=/unit\r\n[Service]\r\nExecStart=/first --a\r\nExecStart=\r\n\
                   ExecStart = -/second \\\r\n  # --comment \\\r\n  '--b=1 2' %t\r\nExecStartPost=/post --c\r\n";
        let node = Fixture::with(&[
            (VENDOR, "[Service]\nExecStart=/vendor"),
            ("/etc/systemd/system/a-b.service", own),
        ]);
        assert_eq!(line(&node), "/second|--b=1 2|/run");
    }

    #[test]
    fn a_masked_unit_runs_nothing() {
        let node = Fixture::with(&[(VENDOR, "[Service]\nExecStart=/vendor")]);
        symlink("/dev/null", node.path("/etc/systemd/system/a-b.service")).unwrap();
        assert_eq!(command(&node.host, "a-b.service"), None);
    }

    #[test]
    fn variables_come_from_the_files_that_the_unit_names_and_those_win() {
        let unit = "[Service]\nEnvironmentFile=/forgotten\nEnvironmentFile=\nEnvironmentFile=/env/*.env\n\
                    EnvironmentFile=-/absent\nEnvironment=\"A=unit\" 'E=x y'\n\
                    ExecStart=/x $A $B $C --e=${E} $UNSET --f=${UNSET} --g=%H";
        let file = "# A=comment\n A = \"1 \\\n2\n3\"\r\nB=--p=it's \\\n  --q  \n;C=no\n";
        let node = Fixture::with(&[(VENDOR, unit), ("/env/a.env", file), ("/forgotten", "C=no")]);
        assert_eq!(
            line(&node),
            "/x|1|2|3|--p=it's|--q|--e=x y|--f=${UNSET}|--g=${%}"
        );
    }

    #[test]
    fn a_shell_script_is_taken_apart_unless_it_computes_its_words() {
        let unit = |script| {
            format!("[Service]\nEnvironment=P=7 'A=--a --b'\nExecStart=/bin/sh -ec '{script}'")
        };
        let node = Fixture::with(&[(VENDOR, &unit("exec /x --port=$$P $A"))]);
        assert_eq!(line(&node), "exec|/x|--port=7|--a|--b");
        node.write(VENDOR, unit("exec /x $(cat /flags)"));
        assert!(command(&node.host, "a-b.service").unwrap().doubt.is_some());
    }

    #[test]
    fn a_file_that_the_unit_needs_and_lacks_leaves_its_words_in_doubt() {
        let node = Fixture::with(&[(VENDOR, "[Service]\nEnvironmentFile=/env\nExecStart=/x $A")]);
        let doubt = command(&node.host, "a-b.service").unwrap().doubt.unwrap();
        assert!(doubt.starts_with("cannot read /env"), "{doubt}");
    }
}
