//! The share of the source's time that goes to scans, sweeps and comparisons.
//!
//! Whoever has kept the source busy rests until its part of the share has paid for that time. Those who rest together
//! divide the share, so a cheap table never waits for a costly one's debt. While nobody rests the share is saved up, so
//! that a lone change need not wait for the look before it to be paid.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// The savings hold the share of this long, unless the looks at a large table need more.
const SAVES_FOR: Duration = Duration::from_secs(120);
/// For a large table they hold this many of its costliest look, but no more than the share of `SAVES_AT_MOST_FOR`.
const SAVED_LOOKS: u32 = 6;
const SAVES_AT_MOST_FOR: Duration = Duration::from_secs(20 * 60);
/// A look runs without a rest for this long, and then while the savings last, so that what it finds is not held up.
const BURST: Duration = Duration::from_secs(6);
/// What background work gets of the share while prompt work rests too.
const BACKGROUND_PART: f64 = 0.1;
const LEAST_SHARE: f64 = 1e-6;
/// A long rest is taken in parts of at least this length, as others come and go meanwhile.
const REST_PART: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Priority {
    /// A change may be waiting for it.
    Prompt,
    Background,
}

pub(crate) struct Budget {
    account: Mutex<Account>,
}

struct Account {
    /// By priority.
    resting: [u32; 2],
    share: f64,
    saved: Duration,
    most_saved: Duration,
    saved_until: Instant,
}

/// One consumer of the budget.
pub(crate) struct Pace<'a> {
    budget: Option<&'a Budget>,
    priority: Priority,
    /// Busy time that is not paid for yet, and how much of it may stay so.
    owed: Duration,
    credit: Duration,
    usual: Duration,
    spent: Duration,
}

impl Budget {
    pub fn new(share: f64) -> Self {
        let share = share.clamp(LEAST_SHARE, 1.0);
        let saved = SAVES_FOR.mul_f64(share);
        let account = Account { resting: [0; 2], share, saved, most_saved: saved, saved_until: Instant::now() };
        Self { account: Mutex::new(account) }
    }

    pub fn set_share(&self, share: f64) {
        self.with_account(|account| account.share = share.clamp(LEAST_SHARE, 1.0));
    }

    /// Enlarges the savings for looks of this `cost`. The added room starts full, as the savings do.
    pub fn save_for_looks_of(&self, cost: Duration) {
        self.with_account(|account| {
            let wanted = (cost * SAVED_LOOKS).min(SAVES_AT_MOST_FOR.mul_f64(account.share));
            let added = wanted.saturating_sub(account.most_saved);
            account.most_saved += added;
            account.saved += added;
        });
    }

    /// For work that rests after each step.
    pub fn pace(&self, priority: Priority) -> Pace<'_> {
        Pace { budget: Some(self), priority, ..Pace::flat_out() }
    }

    /// For a look that is paid for afterwards, by [`Pace::settle`].
    pub fn burst(&self) -> Pace<'_> {
        Pace { credit: BURST, ..self.pace(Priority::Prompt) }
    }

    fn with_account<T>(&self, change: impl FnOnce(&mut Account) -> T) -> T {
        let account = &mut *self.account.lock();
        let since = std::mem::replace(&mut account.saved_until, Instant::now()).elapsed();
        if account.resting == [0; 2] {
            account.saved = (account.saved + since.mul_f64(account.share)).min(account.most_saved);
        }
        change(account)
    }

    /// The seconds of debt that one of those who rest pays in a second.
    fn rate(&self, priority: Priority) -> f64 {
        let account = self.account.lock();
        let [prompt, background] = account.resting.map(f64::from);
        account.share
            * match priority {
                Priority::Prompt if background > 0.0 => (1.0 - BACKGROUND_PART) / prompt,
                Priority::Prompt => 1.0 / prompt,
                Priority::Background if prompt > 0.0 => BACKGROUND_PART / background,
                Priority::Background => 1.0 / background,
            }
    }

    /// Background work leaves half of the savings for changes.
    fn draw(&self, priority: Priority, debt: &mut Duration) {
        self.with_account(|account| {
            let kept = match priority {
                Priority::Prompt => Duration::ZERO,
                Priority::Background => account.most_saved / 2,
            };
            let drawn = account.saved.saturating_sub(kept).min(*debt);
            account.saved -= drawn;
            *debt -= drawn;
        });
    }

    /// If it is cancelled, `debt` is what is left to pay.
    async fn pay(&self, priority: Priority, debt: &mut Duration) {
        self.with_account(|account| account.resting[priority as usize] += 1);
        let _rested = scopeguard::guard((), |()| self.with_account(|account| account.resting[priority as usize] -= 1));
        loop {
            let rate = self.rate(priority);
            let whole = debt.div_f64(rate);
            let part = whole.min(REST_PART.max(whole / 16));
            let began = Instant::now();
            let mut debt =
                scopeguard::guard(&mut *debt, |debt| *debt = debt.saturating_sub(began.elapsed().mul_f64(rate)));
            sleep(part).await;
            if part == whole {
                **debt = Duration::ZERO;
                return;
            }
        }
    }
}

impl Pace<'_> {
    /// For work that a person is waiting for.
    pub fn flat_out() -> Self {
        let zero = Duration::ZERO;
        Self { budget: None, priority: Priority::Prompt, owed: zero, credit: zero, usual: zero, spent: zero }
    }

    /// Notes that a step has kept the source busy, and rests if that is due.
    pub async fn rest(&mut self, busy: Duration) {
        self.spent += busy;
        let Some(budget) = self.budget else { return };
        // The busy time has itself earned its part of the share.
        let earned = budget.with_account(|account| if account.resting == [0; 2] { account.share } else { 0.0 });
        let busy = busy.mul_f64(1.0 - earned);
        if self.credit.is_zero() {
            // One slow statement, as on a new connection, is mostly forgiven; a run of them is not.
            let mut charged = busy.min(self.usual * 3 + Duration::from_millis(1));
            self.usual = charged.max(self.usual * 9 / 10);
            return budget.pay(self.priority, &mut charged).await;
        }
        self.owed += busy;
        if self.owed > self.credit {
            let mut beyond = std::mem::replace(&mut self.owed, self.credit) - self.credit;
            budget.save_for_looks_of(self.spent);
            budget.draw(self.priority, &mut beyond);
            if !beyond.is_zero() {
                budget.pay(self.priority, &mut beyond).await;
            }
        }
    }

    /// The source's time so far.
    pub fn spent(&self) -> Duration {
        self.spent
    }

    /// Pays what the savings can of what is owed.
    pub fn draw_on_savings(&mut self) {
        self.budget.inspect(|budget| budget.draw(self.priority, &mut self.owed));
    }

    /// Owes the running `mean` of like debts in place of this one, so that one slow look does not hold up the next. What
    /// is far above the mean, as after a stall of the server, comes out of the savings while they last.
    pub fn even_out(&mut self, mean: &mut Duration) {
        let alike = if mean.is_zero() { self.owed } else { self.owed.min(*mean * 3 / 2) };
        self.owed -= alike;
        self.draw_on_savings();
        *mean = if mean.is_zero() || alike < *mean / 2 { alike } else { (*mean * 3 + alike) / 4 };
        self.owed += *mean;
    }

    /// Takes over what `other` still owes.
    pub fn assume_debt(&mut self, other: &mut Pace<'_>) {
        self.owed += std::mem::take(&mut other.owed);
    }

    /// Rests until all is paid.
    pub async fn settle(&mut self) {
        if let Some(budget) = self.budget.filter(|_| !self.owed.is_zero()) {
            budget.pay(self.priority, &mut self.owed).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(100);

    /// Works in steps until `end`, and gives its share of the time.
    async fn work(mut pace: Pace<'_>, end: Duration) -> f64 {
        let started = Instant::now();
        while started.elapsed() < end {
            sleep(STEP).await;
            pace.rest(STEP).await;
        }
        pace.spent().div_duration_f64(started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn several_consumers_together_stay_within_the_budget() {
        for share in [0.01, 0.05, 0.2] {
            let budget = Budget::new(share);
            let consume = || work(budget.pace(Priority::Prompt), STEP * 100_000);
            let (first, second, third) = tokio::join!(consume(), consume(), consume());
            assert!((0.85..1.15).contains(&((first + second + third) / share)), "{first} {second} {third} of {share}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn background_work_gets_a_little_beside_prompt_work_and_all_without_it() {
        let budget = Budget::new(0.05);
        let consume = |priority| work(budget.pace(priority), STEP * 100_000);
        let (prompt, background) = tokio::join!(consume(Priority::Prompt), consume(Priority::Background));
        assert!((0.043..0.047).contains(&prompt) && (0.004..0.009).contains(&background), "{prompt} {background}");
        assert!((0.049..0.052).contains(&consume(Priority::Background).await));
    }

    #[tokio::test(start_paused = true)]
    async fn rests_that_are_evened_out_or_cut_short_still_pay_for_everything() {
        let (budget, began) = (Budget::new(0.05), Instant::now());
        let (mut mean, mut unpaid) = (Duration::ZERO, budget.pace(Priority::Background));
        for steps in [2, 3].repeat(100) {
            let mut pace = budget.burst();
            sleep(STEP * steps).await;
            pace.rest(STEP * steps).await;
            pace.even_out(&mut mean);
            unpaid.assume_debt(&mut pace);
            tokio::time::timeout(STEP * 30, unpaid.settle()).await.expect_err("a longer rest");
        }
        unpaid.settle().await;
        assert!((STEP * 22..STEP * 26).contains(&(mean * 10)), "{mean:?}");
        let share = (STEP * 500).div_duration_f64(began.elapsed());
        assert!((0.047..0.051).contains(&share), "{share}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_is_paid_from_the_savings_and_a_lasting_slowdown_by_resting() {
        let (budget, mut mean) = (Budget::new(0.05), STEP);
        let mut rest_after = async |busy| {
            let (mut pace, began) = (budget.burst(), Instant::now());
            pace.rest(busy).await;
            pace.even_out(&mut mean);
            pace.settle().await;
            began.elapsed().as_secs()
        };
        assert_eq!(rest_after(STEP * 20).await, 2);
        let mut rests = Vec::new();
        for _ in 0..40 {
            rests.push(rest_after(STEP * 20).await);
        }
        assert!((37..=38).contains(&rests[39]), "{rests:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn savings_pay_for_looks_until_they_run_out_and_grow_back_while_nobody_rests() {
        let budget = Budget::new(0.05);
        let rest_after_a_look = async || {
            let (mut pace, began) = (budget.burst(), Instant::now());
            pace.rest(Duration::from_secs(3)).await;
            pace.draw_on_savings();
            pace.settle().await;
            began.elapsed().as_secs()
        };
        assert_eq!([rest_after_a_look().await, rest_after_a_look().await, rest_after_a_look().await], [0, 0, 51]);
        sleep(Duration::from_secs(60)).await;
        assert_eq!(rest_after_a_look().await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_table_has_savings_for_several_looks_but_not_without_limit() {
        for (cost, free_looks) in [(5, 6), (20, 3)] {
            let (budget, cost, began) = (Budget::new(0.05), Duration::from_secs(cost), Instant::now());
            let mut looks = 0;
            while began.elapsed().is_zero() {
                let mut pace = budget.burst();
                pace.rest(cost).await;
                budget.save_for_looks_of(cost);
                pace.draw_on_savings();
                pace.settle().await;
                looks += 1;
            }
            assert_eq!(looks - 1, free_looks);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_look_runs_without_a_rest_but_many_of_them_share_the_savings() {
        let budget = Budget::new(0.05);
        let rest_in_a_look = async || {
            let (mut pace, began) = (budget.burst(), Instant::now());
            for _ in 0..300 {
                pace.rest(STEP).await;
            }
            began.elapsed().as_secs()
        };
        assert_eq!([rest_in_a_look().await, rest_in_a_look().await], [0, 0]);
        let later = [rest_in_a_look().await, rest_in_a_look().await];
        assert!(later[0] > 100 && later[1] > 400, "{later:?}");
    }
}
