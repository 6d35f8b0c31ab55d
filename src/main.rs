use std::{env, process::ExitCode};

fn main() -> ExitCode {
    let program = env::current_exe().map_or_else(|_| "tensorferry".into(), Into::into);
    tensorferry::cli::run(vec![program], env::args_os().skip(1)).into()
}
