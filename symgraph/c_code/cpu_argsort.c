// A stable argsort of the last axis on the CPU: by counting for short rows, else by radix.

#section support_code

#include "sort_keys.h"

namespace sg::sorting {
constexpr int short_row = 192, radix = 256, most_shares = 32;

// Threads take a row each, or else all share one row after another.
struct Teams {
  int64_t rows, length;
  int across_rows, within_row;
};

inline Teams teams_for(const Array& x) {
  const int64_t length = x.shape[x.rank - 1], rows = length ? x.size() / length : 0;
  const int threads = threads_for(x.size(), 30.0 * x.size());
  if (rows < threads && length >= 1 << 16) return {rows, length, 1, threads};
  return {rows, length, rows > 1 ? threads : 1, 1};
}

// `teams_for` has found that each task is worth a thread.
template <class Task> void in_parallel(int count, const Task& task) {
  parallel_for(count, infinity(), [&](int begin, int end, int) {
    for (int number = begin; number < end; number++) task(number);
  });
}

// An element's place is the number of those that belong before it. This has no branches to miss.
template <class T> void sort_by_counting(const T* row, int length, int64_t* order) {
  Key<T> keys[short_row];
  Key<T> places[short_row];
  for (int i = 0; i < length; i++) keys[i] = key_of(row[i]), places[i] = 0;
  for (int j = 0; j < length; j++)
    for (int i = 0; i < length; i++)
      places[i] += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
  for (int i = 0; i < length; i++) order[places[i]] = i;
}

template <class K> struct Entry {
  K key;
  int64_t position;
};

// Moves entries into the order of one byte of their keys.
template <class K>
void sort_by_byte(const Entry<K>* from, Entry<K>* to, int64_t length, int shift, int threads) {
  const int shares = sizes::minimum(threads, most_shares);
  const auto for_each_entry = [&](int share, const auto& visit) {
    for (int64_t i = length * share / shares, end = length * (share + 1) / shares; i < end; i++)
      visit(from[i], from[i].key >> shift & (radix - 1));
  };
  int64_t places[most_shares][radix];
  in_parallel(shares, [&](int share) {
    for (int64_t& count : places[share]) count = 0;
    for_each_entry(share, [&](const Entry<K>&, int digit) { places[share][digit]++; });
  });
  int64_t next = 0;
  for (int digit = 0; digit < radix; digit++)
    for (int share = 0; share < shares; share++) {
      const int64_t count = places[share][digit];
      places[share][digit] = next;
      next += count;
    }
  in_parallel(shares, [&](int share) {
    for_each_entry(share,
                   [&](const Entry<K>& entry, int digit) { to[places[share][digit]++] = entry; });
  });
}

// `scratch` has room for two rows.
template <class T> void sort_by_radix(const T* row, int64_t length, int64_t* order,
                                      Entry<Key<T>>* scratch, int threads) {
  Entry<Key<T>>*entries = scratch, *spare = scratch + length;
  Key<T> varying = 0;  // The bits in which some keys differ.
  for (int64_t i = 0; i < length; i++) {
    entries[i] = {key_of(row[i]), i};
    varying |= entries[i].key ^ entries[0].key;
  }
  for (int shift = 0; varying; shift += 8, varying >>= 8) {
    if (!(varying & (radix - 1))) continue;
    sort_by_byte(entries, spare, length, shift, threads);
    Entry<Key<T>>* const sorted = spare;
    spare = entries, entries = sorted;
  }
  for (int64_t i = 0; i < length; i++) order[i] = entries[i].position;
}

template <class T> size_t scratch_bytes(const Teams& teams) {
  if (teams.length <= short_row) return 0;
  return sizes::minimum(teams.across_rows, teams.rows) * 2 * teams.length * sizeof(Entry<Key<T>>);
}

template <class T> void argsort(const Teams& teams, const T* x, int64_t* order, void* scratch) {
  const int64_t length = teams.length, shares = sizes::minimum(teams.across_rows, teams.rows);
  in_parallel(shares, [&](int share) {
    const int64_t end = teams.rows * (share + 1) / shares;
    for (int64_t row = teams.rows * share / shares; row < end; row++) {
      if (length <= short_row) {
        sort_by_counting(x + row * length, length, order + row * length);
      } else {
        auto* own = static_cast<Entry<Key<T>>*>(scratch) + share * 2 * length;
        sort_by_radix(x + row * length, length, order + row * length, own, teams.within_row);
      }
    }
  });
}

}  // namespace sg::sorting

#section support_code_plan

sg::sorting::Teams teams;

#section init_code_plan

PLAN->teams = sg::sorting::teams_for(INPUT_0);
sg::request_workspace(sg::sorting::scratch_bytes<DTYPE_INPUT_0>(PLAN->teams));

#section code

sg::sorting::argsort(PLAN->teams, INPUT_0.as<DTYPE_INPUT_0>(), OUTPUT_0.as<int64_t>(),
                     sg::workspace());
