//! Answers HTTP requests on threads of its own. Idle clients must not use up the descriptors that the
//! stream needs, nor keep a scrape out, so a new connection displaces the oldest.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(10);

/// A status and a body.
type Page = (u16, String);

/// `page` gets the path, without its query.
pub fn serve(listener: TcpListener, page: impl Fn(&str) -> Page + Send + Sync + 'static) {
    let (page, mut open) = (Arc::new(page), VecDeque::<Weak<TcpStream>>::new());
    thread::spawn(move || {
        for client in listener.incoming() {
            let Ok(client) = client.map(Arc::new) else {
                thread::sleep(TIMEOUT / 100);
                continue;
            };
            open.retain(|each| each.strong_count() > 0);
            if open.len() == MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front().and_then(|each| each.upgrade())
            {
                _ = oldest.shutdown(Shutdown::Both);
            }
            open.push_back(Arc::downgrade(&client));
            let page = page.clone();
            _ = thread::Builder::new().spawn(move || answer(&client, &*page));
        }
    });
}

fn answer(mut client: &TcpStream, page: &dyn Fn(&str) -> Page) -> io::Result<()> {
    client.set_read_timeout(Some(TIMEOUT))?;
    client.set_write_timeout(Some(TIMEOUT))?;
    let request = read_request(client)?;
    let (status, body) = match request.as_ref().map(|(method, target)| (&**method, target)) {
        Some(("GET" | "HEAD", target)) => page(target.split('?').next().unwrap_or_default()),
        Some(_) => (405, "only GET and HEAD are served\n".into()),
        None => (400, "that is no HTTP request\n".into()),
    };
    let reason = match status {
        200 => "OK",
        404 => "Not Found",
        405 => "Method Not Allowed",
        503 => "Service Unavailable",
        _ => "Bad Request",
    };
    let mut response = format!(
        "HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    response.extend(request.is_none_or(|(method, _)| method != "HEAD").then_some(body));
    client.write_all(response.as_bytes())
}

/// The method and the target. `None` for a request that is malformed, too long or cut short.
fn read_request(mut client: &TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut bytes, mut len) = ([0; MAX_REQUEST_BYTES], 0);
    while let count @ 1.. = client.read(&mut bytes[len..])? {
        len += count;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..len]) {
            Ok(status) if status.is_complete() => {
                return Ok(request.method.map(String::from).zip(request.path.map(String::from)));
            }
            Ok(_) if len < MAX_REQUEST_BYTES => {}
            _ => break,
        }
    }
    Ok(None)
}
