//! Decides which position may be confirmed to the server. To confirm too early loses data, and
//! never to confirm fills the server's disk with WAL.

use walfeed_core::Lsn;

/// It lasts for one connection, and knows only positions that the server sent on it.
pub struct Confirmer {
    confirmed: Lsn,
    /// The end of the last unit that the sink was given, or already had.
    delivered: Lsn,
    /// The server has sent all there is up to here.
    reached: Lsn,
    in_transaction: bool,
    prepared: Vec<Prepared>,
}

/// Once its PREPARE is confirmed, the server never sends a transaction's changes again. They are
/// only in our spool, so the slot must stay before the PREPARE until the sink has them.
struct Prepared {
    xid: u64,
    lsn: Lsn,
    /// How far the sink must be durable to release the slot. `None` until it commits or rolls back.
    needs: Option<Lsn>,
}

impl Confirmer {
    /// The slot is at `confirmed`, and `START_REPLICATION` asked for `start`.
    pub fn new(confirmed: Lsn, start: Lsn) -> Self {
        let reached = confirmed.max(start);
        Self { confirmed, delivered: start, reached, in_transaction: false, prepared: Vec::new() }
    }

    pub fn begin(&mut self) {
        self.in_transaction = true;
    }

    pub fn deliver(&mut self, end: Lsn) {
        self.in_transaction = false;
        self.delivered = self.delivered.max(end);
        self.reached = self.reached.max(end);
    }

    pub fn prepare(&mut self, xid: u64, lsn: Lsn) {
        self.in_transaction = false;
        self.prepared.push(Prepared { xid, lsn, needs: None });
    }

    /// The prepared transaction was rolled back, or has just been delivered.
    pub fn resolve(&mut self, xid: u64) {
        for prepared in self.prepared.iter_mut().filter(|prepared| prepared.xid == xid) {
            prepared.needs = Some(self.delivered);
        }
    }

    /// In the middle of a transaction, the position may be past changes that are yet to be sent.
    pub fn keepalive(&mut self, position: Lsn) {
        if !self.in_transaction {
            self.reached = self.reached.max(position);
        }
    }

    pub fn reached(&self) -> Lsn {
        self.reached
    }

    /// Whether every unit that the sink was given ends at or before `durable`.
    pub fn is_all_durable(&self, durable: Lsn) -> bool {
        durable >= self.delivered
    }

    /// The sink has all that commits before this.
    pub fn complete_until(&self, durable: Lsn) -> Lsn {
        if self.is_all_durable(durable) { self.reached } else { durable }
    }

    /// The position to confirm, if it has moved.
    pub fn advance(&mut self, durable: Lsn) -> Option<Lsn> {
        self.prepared.retain(|prepared| prepared.needs.is_none_or(|needs| durable < needs));
        let safe = self.complete_until(durable);
        let safe = self.prepared.iter().map(|prepared| prepared.lsn).fold(safe, Lsn::min);
        (safe > self.confirmed).then(|| {
            self.confirmed = safe;
            safe
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_10() -> Confirmer {
        Confirmer::new(Lsn(10), Lsn(0))
    }

    #[test]
    fn only_what_is_durable_is_confirmed() {
        let mut confirmer = at_10();
        confirmer.deliver(Lsn(20));
        confirmer.deliver(Lsn(30));
        assert_eq!(confirmer.advance(Lsn(0)), None);
        assert_eq!(confirmer.advance(Lsn(20)), Some(Lsn(20)));
        assert_eq!(confirmer.advance(Lsn(30)), Some(Lsn(30)));
    }

    #[test]
    fn a_keepalive_counts_once_nothing_is_pending() {
        let mut confirmer = at_10();
        confirmer.keepalive(Lsn(15));
        assert_eq!(confirmer.advance(Lsn(0)), Some(Lsn(15)));
        confirmer.deliver(Lsn(20));
        confirmer.keepalive(Lsn(25));
        assert_eq!(confirmer.advance(Lsn(0)), None);
        assert_eq!(confirmer.advance(Lsn(20)), Some(Lsn(25)));
    }

    #[test]
    fn a_keepalive_within_a_transaction_is_ignored() {
        let mut confirmer = at_10();
        confirmer.begin();
        confirmer.keepalive(Lsn(50));
        assert_eq!(confirmer.advance(Lsn(0)), None);
    }

    #[test]
    fn it_never_goes_backwards() {
        let mut confirmer = at_10();
        confirmer.keepalive(Lsn(5));
        assert_eq!(confirmer.advance(Lsn(0)), None);
        confirmer.deliver(Lsn(30));
        assert_eq!(confirmer.advance(Lsn(30)), Some(Lsn(30)));
        assert_eq!(confirmer.advance(Lsn(20)), None);
    }

    #[test]
    fn a_prepare_is_passed_only_when_its_commit_is_durable() {
        let mut confirmer = at_10();
        confirmer.prepare(7, Lsn(20));
        confirmer.deliver(Lsn(30));
        assert_eq!(confirmer.advance(Lsn(30)), Some(Lsn(20)));
        confirmer.deliver(Lsn(40));
        confirmer.resolve(7);
        assert_eq!(confirmer.advance(Lsn(30)), None);
        assert_eq!(confirmer.advance(Lsn(40)), Some(Lsn(40)));
    }

    #[test]
    fn a_sink_that_is_ahead_does_not_confirm_a_prepare_yet_to_be_replayed() {
        let mut confirmer = at_10();
        assert_eq!(confirmer.advance(Lsn(90)), None);
        confirmer.deliver(Lsn(15));
        assert_eq!(confirmer.advance(Lsn(90)), Some(Lsn(15)));
    }
}
