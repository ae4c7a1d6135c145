policy: none

default_tier: Pro
tiers:
  Pro:
    sockets: 5
    subscriptions: 50
    account_subscriptions: 50
    frame_rate: 10
  MarketMaker:
    sockets: 100
    subscriptions: 1000
    account_subscriptions: 1000
    frame_rate: 50
  Unlimited:
    sockets: unlimited
    subscriptions: unlimited
    account_subscriptions: unlimited
    frame_rate: unlimited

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
