# The limits of Kraken's spot exchange. Figures are the venue's own unless
# marked as ours or a third party's. A counter that decays is a bucket: its
# maximum is the capacity, and its decay is the refill.
#
# To change it, copy it (wsbroker config policy kraken > venue.yaml) and pass the
# copy to --config. "policy: none" makes the copy stand alone.
policy: none

# Ours, from the nexus policy: sockets, subscriptions and frame rates.
default_tier: Starter
tiers:
  Starter:
    sockets: 5
    subscriptions: 50
    account_subscriptions: 50
    frame_rate: 10
    budgets:
      counter: {capacity: 15, refill: 0.33/s}
      trading: {capacity: 60, refill: 1/s}
  Intermediate:
    sockets: 5
    subscriptions: 50
    account_subscriptions: 50
    frame_rate: 10
    budgets:
      counter: {capacity: 20, refill: 0.5/s}
      trading: {capacity: 125, refill: 2.34/s}
  Pro:
    sockets: 5
    subscriptions: 50
    account_subscriptions: 50
    frame_rate: 10
    budgets:
      counter: {capacity: 20, refill: 1/s}
      trading: {capacity: 180, refill: 3.75/s}

budgets:
  # The venue says "a few seconds", which further calls extend. 3 is ours.
  counter: {scope: key_or_account, penalty: 3s}
  trading: {scope: account_market, penalty: 3s}
  public: {scope: ip, capacity: 1, refill: 1/s}
  public_market: {scope: ip_market, capacity: 1, refill: 1/s}
  # A third party's figure: about 150 upgrades in 10 minutes.
  upgrades: {scope: ip, capacity: 150, window: 10m, penalty: 10m}

# A REST gateway charges each call by its name, a public one with no account,
# and a trading call as order.place or order.cancel.
costs:
  upgrade: {upgrades: 1}
  requests:
    Ledgers: {counter: 4}
    TradesHistory: {counter: 4}
    ClosedOrders: {counter: 4}
    "*": {counter: 1}
  unauthenticated:
    Trades: {public_market: 1}
    OHLC: {public_market: 1}
    "*": {public: 1}

# Trading calls take nothing from the counter.
commands:
  order.place:
    market: market
    cost: {trading: 1}
  # A cancel costs by the order's age, which the backend reports as a surcharge:
  # 8 under 5 s, 6 under 10, 5 under 15, 4 under 45, 2 under 90, 1 under 300.
  order.cancel:
    market: market
    cost: {trading: {surcharge_only: true}}

# Ours, from the nexus policy.
channels:
  trades: {scope: market, kind: events}
  candles: {scope: market, kind: events}
  book: {scope: market, kind: state}
  ticker: {scope: market, kind: state}
  engine: {scope: public, kind: events}
  orders: {scope: account, kind: events}
  fills: {scope: account, kind: events}
  liquidations: {scope: account, kind: events}
  positions: {scope: account, kind: state}
  balances: {scope: account, kind: state}
