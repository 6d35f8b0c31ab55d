//! What every TCP socket is set to.

use std::{io, os::fd::BorrowedFd, sync::LazyLock};

use rustix::net::sockopt;
use tensorferry_memory::fork;

static CHOSEN_CONGESTION: LazyLock<Option<String>> = LazyLock::new(|| {
    std::env::var("TENSORFERRY_TCP_CONGESTION").ok().filter(|name| !name.is_empty())
});

pub(crate) fn prepare(socket: BorrowedFd<'_>) -> io::Result<()> {
    fork::close_in_children(socket);
    sockopt::set_tcp_nodelay(socket, true)?;
    if let Some(name) = &*CHOSEN_CONGESTION {
        return sockopt::set_tcp_congestion(socket, name).map_err(|error| {
            io::Error::other(format!("TENSORFERRY_TCP_CONGESTION is {name:?}: {error}"))
        });
    }
    // BBR paces its packets with timers, which halves the speed of a short, fast path.
    if sockopt::tcp_congestion(socket).is_ok_and(|name| name.starts_with("bbr")) {
        // Only Reno is always there, and allowed to every user.
        let _ =
            ["cubic", "reno"].iter().any(|name| sockopt::set_tcp_congestion(socket, name).is_ok());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, os::fd::AsFd};

    use super::*;

    #[test]
    fn bbr_is_replaced_and_any_other_choice_of_the_host_stays() {
        for name in ["reno", "bbr"] {
            let socket = TcpListener::bind("127.0.0.1:0").unwrap();
            if sockopt::set_tcp_congestion(&socket, name).is_err() {
                return eprintln!("skipped: this kernel does not offer {name}");
            }
            prepare(socket.as_fd()).unwrap();
            let found = sockopt::tcp_congestion(&socket).unwrap();
            assert!(found == "reno" || (name, &*found) == ("bbr", "cubic"), "{found}");
        }
    }
}
