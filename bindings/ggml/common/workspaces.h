// Scratch memory for nodes. One block serves every node of a graph in turn, so there are only as
// many as there are graphs being computed at once.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

namespace lowbit_for_ggml {

class Workspaces {
 public:
  class Loan;

 private:
  struct Block {
    std::unique_ptr<uint8_t[]> memory;
    uint64_t bytes = 0;
  };

  std::mutex lock_;
  std::list<Block> idle_;
};

// Allocates only if no block is idle, or that one is too small.
class Workspaces::Loan {
 public:
  Loan(Workspaces& from, uint64_t bytes) : from_(from) {
    {
      const std::lock_guard<std::mutex> guard(from.lock_);
      if (from.idle_.empty()) from.idle_.emplace_back();
      own_.splice(own_.begin(), from.idle_, from.idle_.begin());
    }
    Block& block = own_.front();
    if (block.bytes >= bytes) return;
    block = {};
    block = {std::unique_ptr<uint8_t[]>(new uint8_t[bytes]), bytes};
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  ~Loan() {
    const std::lock_guard<std::mutex> guard(from_.lock_);
    from_.idle_.splice(from_.idle_.begin(), own_);
  }

  uint8_t* data() const { return own_.front().memory.get(); }

 private:
  Workspaces& from_;
  std::list<Block> own_;  // of one, so that it moves between lists with no allocation
};

}  // namespace lowbit_for_ggml
