-- Runs one batch. It follows clock.lua, which sets `now` and `LINGER_MS`.
--
-- This is the twin of the core crate's counters and of Batch::play, operation for operation, and a
-- property test holds them equal. The reasons for what it does are given there. It returns only the
-- time and the counters as it found them; the replica works out the rest.
--
-- KEYS: a scratch key, then the counters. ARGV[1]: three MessagePack lists, written by script.rs.
-- A stored counter is a run of MessagePack numbers, described in codec.rs.

local SLIDING, FIXED, CALENDAR, BUCKET = 0, 1, 2, 3
local CLAIM, LEASE, LESS, MORE, ADAPT = 0, 1, 2, 3, 5
local SLOWER, FASTER = 1, 2
local TAKE, REFUND = 0, 2
-- The fields of a limit. Only a calendar window has the last three.
local KIND, PERIOD, CAPACITY, WARM_UP, RATE, FLOOR, STARTS, ENDS, NEXT_ENDS = 1, 2, 3, 4, 5, 6, 7, 8, 9
-- The fields of a bucket. Only a tuned one has the last four. A ledger has the first, then pairs of
-- expiry and amount.
local GENERATION, AT, LEVEL, RATE_FACTOR, POURED, WARMTH, SLOWED_AT, CHANGED_AT, PAUSED_UNTIL = 1, 2, 3, 4, 5, 7, 8, 9, 10
local ADAPT_INTERVAL, ADAPTED_RATE_LINGERS = 1e6, 600e6
local MAX_AMOUNT, MAX_SPAN, SLOTS, CLOCK_TOLERANCE = 4e15, 36525 * 86400e6, 64, 1e6

local floor, ceil, min, max, insert, remove = math.floor, math.ceil, math.min, math.max, table.insert, table.remove
local new_generation = now % 2 ^ 32

local limits, limit_of_key, ops = cmsgpack.unpack(ARGV[1])
for _, limit in ipairs(limits) do
  if limit[KIND] == CALENDAR and (now < limit[STARTS] or now >= limit[ENDS]) then
    return { now } -- The replica has sent another day's calendar, and will try again.
  end
end

-- By the position of the key: its counter, a ledger's sum, and the limit that last changed it.
local counters, sums, changed_by = {}, {}, {}

local function window_end(limit)
  return limit[ENDS] or now - now % limit[PERIOD] + limit[PERIOD]
end

local function slot(limit, expires)
  return limit[KIND] == SLIDING and floor(expires / floor(limit[PERIOD] / SLOTS)) or 0
end

local function share(bucket, limit)
  return max(bucket[RATE_FACTOR], limit[FLOOR])
end

local function drained_in(bucket, limit, span)
  return min(max(span, 0), MAX_SPAN) * (limit[RATE] * share(bucket, limit)) / limit[PERIOD]
end

local function level_at(bucket, limit, when)
  return max(bucket[LEVEL] - drained_in(bucket, limit, when - bucket[AT]), 0)
end

local function used(k, limit, reach)
  return sums[k] or ceil(level_at(counters[k], limit, now + reach))
end

local function pour(k, limit, units)
  local bucket = counters[k]
  local left = bucket[LEVEL] - drained_in(bucket, limit, now - bucket[AT])
  if left < 0 and limit[WARM_UP] > 0 and bucket[WARMTH] then
    bucket[WARMTH] = max(bucket[WARMTH] - -left / drained_in(bucket, limit, limit[WARM_UP]), 0)
  end
  bucket[LEVEL] = min(max(max(left, 0) + units, 0), MAX_AMOUNT)
  bucket[AT] = max(bucket[AT], now)
  changed_by[k] = limit
end

local function tune(bucket)
  for field = #bucket + 1, PAUSED_UNTIL do
    bucket[field] = 0
  end
end

local function charge(k, limit, amount)
  pour(k, limit, amount)
  if limit[WARM_UP] > 0 then
    local bucket = counters[k]
    tune(bucket)
    local from, units = bucket[WARMTH], drained_in(bucket, limit, limit[WARM_UP])
    bucket[WARMTH] = min(from + amount / units, 1)
    local to = min(bucket[WARMTH], 0.5)
    pour(k, limit, from < to and units * 2 * (to - from) * (1 - to - from) or 0)
  end
end

local function withdraw(k, limit, amount, turn)
  local bucket = counters[k]
  local behind = max(level_at(bucket, limit, now) - limit[CAPACITY] - drained_in(bucket, limit, turn - now), 0)
  pour(k, limit, -max(amount - behind, 0))
end

local function adapt(k, limit, signal, pause)
  local bucket = counters[k]
  local before, paused_until = share(bucket, limit), bucket[PAUSED_UNTIL] or 0
  local slower = signal == SLOWER and now >= (bucket[SLOWED_AT] or 0) + ADAPT_INTERVAL
  local faster = signal == FASTER and before < 1 and now >= max(paused_until, (bucket[CHANGED_AT] or 0) + ADAPT_INTERVAL)
  if not (slower or faster or pause > 0 and now + pause > paused_until) then
    return
  end
  pour(k, limit, 0)
  tune(bucket)
  if slower then
    bucket[RATE_FACTOR], bucket[SLOWED_AT], bucket[CHANGED_AT] = max(before * 0.5, limit[FLOOR]), now, now
  elseif faster then
    bucket[RATE_FACTOR], bucket[CHANGED_AT] = before + 0.1 > 0.999 and 1 or before + 0.1, now
  end
  local open_level = max(limit[CAPACITY] - 1, 0)
  if bucket[LEVEL] > open_level then
    bucket[LEVEL] = open_level + (bucket[LEVEL] - open_level) * share(bucket, limit) / before
  end
  if pause > 0 then
    bucket[PAUSED_UNTIL] = max(paused_until, now + pause)
    bucket[LEVEL] = max(bucket[LEVEL], open_level + drained_in(bucket, limit, pause))
  end
  pour(k, limit, 0)
end

local function forgettable_at(bucket, limit)
  local drain = bucket[LEVEL] > 0 and bucket[LEVEL] * limit[PERIOD] / (limit[RATE] * share(bucket, limit)) or 0
  local cold_at = bucket[AT] + min(drain, MAX_SPAN) + limit[WARM_UP]
  return bucket[RATE_FACTOR] < 1 and max(cold_at, bucket[CHANGED_AT] + ADAPTED_RATE_LINGERS) or cold_at
end

-- Drops a ledger's expired and empty entries, and sums the rest.
local function tidy(k)
  local ledger, last, sum = counters[k], 1, 0
  for i = 2, #ledger, 2 do
    local expires, amount = ledger[i], ledger[i + 1]
    if expires > now and amount > 0 then
      ledger[last + 1], ledger[last + 2] = expires, amount
      last, sum = last + 2, sum + amount
    end
  end
  for i = #ledger, last + 1, -1 do
    ledger[i] = nil
  end
  sums[k] = min(sum, MAX_AMOUNT)
end

local function add(k, limit, amount, dated)
  if amount == 0 then
    return
  end
  local counter, was_empty = counters[k], used(k, limit, 0) == 0
  if was_empty then
    counter[GENERATION] = new_generation
  end
  if limit[KIND] == BUCKET then
    counter[POURED] = was_empty and amount or min(counter[POURED] + amount, MAX_AMOUNT)
    return charge(k, limit, amount)
  end
  local i, target = #counter - 1, slot(limit, dated)
  while i > 0 and slot(limit, counter[i]) > target do
    i = i - 2
  end
  if i > 0 and slot(limit, counter[i]) == target then
    counter[i], counter[i + 1] = max(counter[i], dated), min(counter[i + 1] + amount, MAX_AMOUNT)
  else
    insert(counter, i + 2, dated)
    insert(counter, i + 3, amount)
  end
  sums[k], changed_by[k] = min(sums[k] + amount, MAX_AMOUNT), limit
end

local function take(k, limit, amount, life)
  local counter = counters[k]
  if limit[KIND] == SLIDING or limit[KIND] == BUCKET then
    add(k, limit, amount, now + life + limit[PERIOD])
  else
    add(k, limit, amount, counter[2] or window_end(limit))
  end
end

local function refund(k, limit, amount)
  if limit[KIND] == BUCKET then
    return pour(k, limit, -amount)
  end
  local ledger = counters[k]
  for i = #ledger, 3, -2 do
    ledger[i], amount = max(ledger[i] - amount, 0), max(amount - ledger[i], 0)
  end
  tidy(k)
  changed_by[k] = limit
end

local function undrained(bucket, limit, granted, dated, poured)
  if bucket[POURED] == MAX_AMOUNT and level_at(bucket, limit, now) > limit[CAPACITY] then
    return 0
  end
  local alone = granted - drained_in(bucket, limit, max(bucket[AT], now, dated) - dated)
  local is_tuned = limit[WARM_UP] > 0 or max(bucket[CHANGED_AT] or 0, bucket[PAUSED_UNTIL] or 0) >= dated
  if is_tuned or bucket[POURED] == MAX_AMOUNT or bucket[POURED] < poured then
    return alone
  end
  return max(alone, level_at(bucket, limit, now) - (bucket[POURED] - poured))
end

local function give_back(k, limit, amount, granted, dated, poured)
  local counter = counters[k]
  if limit[KIND] == BUCKET then
    return pour(k, limit, -min(max(undrained(counter, limit, granted, dated, poured), 0), amount))
  end
  for i = 2, #counter, 2 do
    if slot(limit, counter[i]) == slot(limit, dated) then
      counter[i + 1] = max(counter[i + 1] - amount, 0)
      changed_by[k] = limit
      return tidy(k)
    end
  end
end

local function rewind(k, limit)
  local counter = counters[k]
  if limit[KIND] == BUCKET then
    if counter[AT] <= now + CLOCK_TOLERANCE then
      return
    end
    counter[AT], changed_by[k] = now, limit
    if counter[WARMTH] and counter[WARMTH] + counter[CHANGED_AT] + counter[PAUSED_UNTIL] > 0 then
      counter[SLOWED_AT], counter[CHANGED_AT], counter[PAUSED_UNTIL] = now, now, now
    end
  else
    local empty_at = counter[#counter - 1] or 0
    if empty_at <= now + limit[PERIOD] then
      return
    end
    local latest = now + limit[PERIOD] + CLOCK_TOLERANCE
    if limit[KIND] == FIXED or limit[KIND] == CALENDAR then
      latest = limit[NEXT_ENDS] or window_end(limit) + limit[PERIOD]
    end
    if empty_at <= latest then
      return
    end
    local amount = 0
    while #counter > 1 and counter[#counter - 1] > latest do
      amount = min(amount + remove(counter), MAX_AMOUNT)
      remove(counter)
    end
    tidy(k)
    add(k, limit, amount, latest)
  end
  counter[GENERATION] = new_generation
end

-- Seven numbers for each charge, from ops[first] to before ops[beyond]. Group 0 is the required ones.
local function claim(first, beyond, denied)
  local failed
  for i = first, beyond - 1, 7 do
    local limit, need, group = limits[ops[i + 1]], ops[i + 3], ops[i + 4]
    if need > 0 and used(ops[i], limit, ops[i + 6]) + need > limit[CAPACITY] then
      if group == 0 then
        denied = true
      else
        failed = failed or {}
        failed[group] = true
      end
    end
  end
  for i = first, beyond - 1, 7 do
    local k, limit, amount, effect = ops[i], limits[ops[i + 1]], ops[i + 2], ops[i + 5]
    if effect == REFUND then
      refund(k, limit, amount)
    elseif effect ~= TAKE or not (denied or failed and failed[ops[i + 4]]) then
      take(k, limit, amount, 0)
      if ops[i + 6] > 0 and amount > 0 and limit[KIND] == BUCKET and counters[k][LEVEL] > limit[CAPACITY] then
        counters[k][POURED] = MAX_AMOUNT
      end
    end
  end
end

local found = #KEYS > 1 and redis.call('MGET', unpack(KEYS, 2)) or {}
for k = 1, #limit_of_key do
  local limit = limits[limit_of_key[k]]
  if found[k] then
    counters[k] = { cmsgpack.unpack(found[k]) }
    if limit[KIND] ~= BUCKET then
      tidy(k)
    end
    rewind(k, limit)
  elseif limit[KIND] == BUCKET then
    counters[k] = { 0, 0, 0, 1, 0, 0 }
  else
    counters[k], sums[k] = { 0 }, 0
  end
end

local i, last = 1, #ops
while i <= last do
  local op = ops[i]
  if op == CLAIM then
    local beyond = i + 3 + 7 * ops[i + 1]
    claim(i + 3, beyond, ops[i + 2] == 1)
    i = beyond
  else
    local k, limit, amount = ops[i + 1], limits[ops[i + 2]], ops[i + 3]
    if op == LEASE then
      take(k, limit, min(amount, floor(max(limit[CAPACITY] - used(k, limit, 0), 0) / 8)), ops[i + 4])
      i = i + 5
    elseif op == ADAPT then
      if limit[KIND] == BUCKET then
        adapt(k, limit, ops[i + 3], ops[i + 4])
      end
      i = i + 5
    else
      local generation, granted, dated, poured = ops[i + 4], ops[i + 5], ops[i + 6], ops[i + 7]
      if limit[KIND] == BUCKET or dated > now then
        if op == MORE then
          add(k, limit, amount, dated)
        elseif generation == counters[k][GENERATION] then
          if op == LESS then
            give_back(k, limit, amount, granted, dated, poured)
          elseif limit[KIND] == BUCKET and now < dated then
            withdraw(k, limit, amount, dated)
          end
        end
      end
      i = i + 8
    end
  end
end

for k = 1, #limit_of_key do
  local counter, limit = counters[k], changed_by[k]
  if limit then
    local empty_at = limit[KIND] == BUCKET and forgettable_at(counter, limit) or counter[#counter - 1] or now
    redis.call('SET', KEYS[k + 1], cmsgpack.pack(unpack(counter)), 'PX', ceil((empty_at - now) / 1000) + LINGER_MS)
  end
end

return { now, found }
