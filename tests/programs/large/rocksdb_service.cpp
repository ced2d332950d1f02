// kind: race
// link: -lrocksdb
// A document store in which RocksDB does nearly all the work. The service's own count of batches has no lock.
#include <filesystem>
#include <memory>
#include <string>

#include <rocksdb/db.h>
#include <rocksdb/write_batch.h>

#include "rig.h"

struct Store {
    rocksdb::DB *db = nullptr;
    long batches = 0;
};

static Store *store;

static std::string any_key(lane *lane) { return "doc/" + std::to_string(draw(lane) % 200000); }

static void revise(lane *lane) {
    rocksdb::WriteOptions unlogged;
    unlogged.disableWAL = true;
    const std::string body(200, 'a' + lane->index);
    while (next_op(lane)) {
        rocksdb::WriteBatch batch;
        for (int i = 0; i < 8; i++) {
            std::string key = any_key(lane), old;
            rocksdb::Status status = store->db->Get({}, key, &old);
            expect(lane, status.ok() || status.IsNotFound());
            batch.Put(key, body);
        }
        expect(lane, store->db->Write(unlogged, &batch).ok());
        store->batches++; // BUG

        std::unique_ptr<rocksdb::Iterator> cursor(store->db->NewIterator({}));
        cursor->Seek(any_key(lane));
        for (int i = 0; i < 20 && cursor->Valid(); i++)
            cursor->Next();
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    std::string folder = std::filesystem::temp_directory_path() / "rocksdb-service-XXXXXX";
    must(mkdtemp(folder.data()) != nullptr, "mkdtemp");
    rocksdb::Options options;
    options.create_if_missing = true;
    options.write_buffer_size = 8 << 20;
    store = new Store;
    rocksdb::Status opened = rocksdb::DB::Open(options, folder, &store->db);
    if (!opened.ok()) {
        fprintf(stderr, "%s\n", opened.ToString().c_str());
        return 1;
    }
    rig_run(revise, revise);
    delete store->db;
    std::filesystem::remove_all(folder);
    return rig_finish(rig_total.ops - store->batches);
}
