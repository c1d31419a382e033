//! What a container would do, read from its command.

use std::time::Duration;

use k8s_openapi::api::core::v1::Container;

/// How a run of a container ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Exit {
    pub(super) after: Duration,
    pub(super) code: i32,
}

/// Understands `sleep N`, `true`, `false`, and `sh -c` of those and `exit N` joined by `;` or `&&`.
/// Anything else runs for ever.
pub(super) fn exit_of(container: &Container) -> Option<Exit> {
    exit_of_command(container.command.iter().chain(&container.args).flatten())
}

/// Whether its readiness probe passes. Only one whose command is known to fail does not.
pub(super) fn becomes_ready(container: &Container) -> bool {
    let probe = container.readiness_probe.as_ref().and_then(|probe| probe.exec.as_ref()?.command.as_ref());
    probe.and_then(exit_of_command).is_none_or(|exit| exit.code == 0)
}

fn exit_of_command<'a>(command: impl IntoIterator<Item = &'a String>) -> Option<Exit> {
    let words: Vec<_> = command.into_iter().map(|word| word.trim_start_matches("/bin/")).collect();
    match words[..] {
        ["sh", "-c", script] => exit_of_script(script),
        _ => exit_of_words(&words),
    }
}

fn exit_of_script(script: &str) -> Option<Exit> {
    let mut total = Exit { after: Duration::ZERO, code: 0 };
    for list in script.split([';', '\n']).filter(|list| !list.trim().is_empty()) {
        for command in list.split("&&") {
            let words: Vec<_> = command.split_whitespace().collect();
            if let ["exit", code] = words[..] {
                return Some(Exit { code: code.parse().ok()?, ..total });
            }
            let step = exit_of_words(&words)?;
            total = Exit { after: total.after.checked_add(step.after)?, code: step.code };
            if step.code != 0 {
                break;
            }
        }
    }
    Some(total)
}

fn exit_of_words(words: &[&str]) -> Option<Exit> {
    match words {
        ["true"] => Some(Exit { after: Duration::ZERO, code: 0 }),
        ["false"] => Some(Exit { after: Duration::ZERO, code: 1 }),
        ["sleep", seconds] => Some(Exit { after: Duration::try_from_secs_f64(seconds.parse().ok()?).ok()?, code: 0 }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_gives_the_run_time_and_the_exit_code() {
        let exit = |millis, code| Some(Exit { after: Duration::from_millis(millis), code });
        let cases: [(&[&str], _); 11] = [
            (&["true"], exit(0, 0)),
            (&["/bin/false"], exit(0, 1)),
            (&["sleep", "0.5"], exit(500, 0)),
            (&["sh", "-c", "sleep 3; exit 7"], exit(3000, 7)),
            (&["sh", "-c", "sleep 1 && sleep 2\nfalse\n"], exit(3000, 1)),
            (&["sh", "-c", "false && sleep 9; sleep 1"], exit(1000, 0)),
            (&["sh", "-c", "exit 0; sleep 9"], exit(0, 0)),
            (&["sh", "-c", "sleep 1; httpd -f"], None),
            (&["sleep", "infinity"], None),
            (&["python", "train.py"], None),
            (&[], None),
        ];
        for (command, want) in cases {
            let words: Vec<_> = command.iter().map(ToString::to_string).collect();
            assert_eq!(exit_of_command(&words), want, "{command:?}");
        }
    }
}
