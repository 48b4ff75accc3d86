#include <nlohmann/json.hpp>

#include "common/core/limits.h"
#include "tests/worker/data/fixture.h"
#include "worker/data/tokens.h"

namespace oarlock {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Text : public DataTest {
 protected:
  Text() {
    options.format = DataFormat::kText;
    options.window = 3;
  }

  // Each row's inputs or targets, spelled out; "?" is the id 0.
  std::vector<std::string> spell(const Dataset& data, bool targets = false) const {
    const Samples samples = read_all(data);
    const IdLists& lists = samples.sparse.at(0);
    std::vector<std::string> rows(samples.rows);
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t i = lists.starts[row]; i < lists.starts[row + 1]; ++i) {
        const Id id = targets ? samples.targets[i] : lists.ids[i];
        if (options.tokens == TokenUnit::kWords && i > lists.starts[row]) rows[row] += ' ';
        rows[row] += id == 0 ? "?" : data.schema().vocabulary.at(id - 1);
      }
    }
    return rows;
  }

  Dataset held_out_after(const Dataset& training) {
    use_schema_of(training);
    request.held_out = true;
    return Dataset(build());
  }
};

class LabelledText : public Text {
 protected:
  LabelledText() {
    options.label = size_t{0};
    options.label_kind = LabelKind::kClass;
  }
};

TEST_F(Text, PredictsEveryTokenButTheFirstOnce) {
  options.label_kind = LabelKind::kClass;
  options.vocabulary = 3;
  const Dataset data = load("cbébaéb\xf0\x9f\x98\x80");
  EXPECT_EQ(data.schema(), (Schema{.sparse_names = {"text"},
                                   .classes = 4,
                                   .vocabulary = {"b", "é", "a"},
                                   .next_token = true}));
  Samples samples = read_all(data);
  EXPECT_THAT(to_vector(samples.sparse[0].starts), ElementsAre(0, 3, 6, 7));
  EXPECT_THAT(to_vector(samples.sparse[0].ids), ElementsAre(0, 1, 2, 1, 3, 2, 1));
  EXPECT_THAT(to_vector(samples.targets), ElementsAre(1, 2, 1, 3, 2, 1, 0));
  EXPECT_TRUE(samples.sparse[0].weights.empty());
  data.read(std::vector<uint64_t>{2, 0}, samples);
  EXPECT_THAT(to_vector(samples.targets), ElementsAre(0, 1, 2, 1));
}

TEST_F(Text, WindowsStayWithinFilesAndCoverAllForPredict) {
  request.files.files = {folder.write("a", "abcd"), folder.write("b", gzip("efg"))};
  const Dataset data(build());
  EXPECT_THAT(spell(data), ElementsAre("abc", "ef"));
  EXPECT_THAT(spell(data, true), ElementsAre("bcd", "fg"));

  use_schema_of(data);
  request.labels = false;
  const Dataset predicted(build());
  EXPECT_THAT(spell(predicted), ElementsAre("abc", "d", "efg"));
  EXPECT_EQ(to_vector(read_all(predicted).targets), std::vector<Id>(7, 0));
  EXPECT_THAT(spell(load("x")), ElementsAre("?"));
}

TEST_F(Text, FingerprintFollowsTheTokens) {
  const std::string plain = load("ab\nc\n").fingerprint();
  EXPECT_EQ(load("\xef\xbb\xbf"
                 "ab\r\nc\r\n")
                .fingerprint(),
            plain);
  EXPECT_NE(load("ab\nc").fingerprint(), plain);
  EXPECT_NE(load("ab\nd\n").fingerprint(), plain);
}

TEST_F(Text, TokensSurviveTheEndsOfChunks) {
  // Seven bytes, so that the ends of the chunks fall all over them.
  std::string text;
  for (int i = 0; i < 300'000; ++i) text += "a€b\r\n";
  options.window = 4;
  for (size_t shift = 0; shift < 7; ++shift) {
    options.tokens = TokenUnit::kCharacters;
    const std::string shifted = std::string(shift, '\n') + text.substr(0, 280'000);
    const Dataset data = load(shifted);
    EXPECT_THAT(data.schema().vocabulary, ElementsAre("\n", "a", "b", "€"));
    EXPECT_EQ(read_all(data).targets.size(), shift + 160'000 - 1);
  }
  options.tokens = TokenUnit::kWords;
  const std::string long_word(600'000, 'x');
  const Dataset words = load(text + long_word);
  EXPECT_TRUE(words.schema().vocabulary == (std::vector<std::string>{"a€b", long_word}));
  EXPECT_EQ(words.rows(), 75'000);
  EXPECT_THAT(loading(text + "\xe9"), refuses("in:300001:", "UTF-8"));
  EXPECT_THAT(loading("a\n" + std::string(limits::kLineBytes + 1, 'x')), refuses("in:2:", "word"));
}

TEST_F(Text, WordsEndAtAnyWhiteSpace) {
  options.tokens = TokenUnit::kWords;
  const Dataset data = load("  to be,\tor\r\n\nnot\u00a0to\u3000be ");
  EXPECT_THAT(data.schema().vocabulary, ElementsAre("to", "be", "be,", "not", "or"));
  EXPECT_THAT(spell(data, true), ElementsAre("be, or not", "to be"));
}

TEST_F(Text, RefusesWhatIsNotUtf8OrTooShort) {
  for (const std::string bad :
       {"\xe9 x", "\x80", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"}) {
    EXPECT_THAT(loading("ok\r\n" + bad), refuses("in:2:", "UTF-8"));
  }
  EXPECT_THAT(loading(std::string("\xff\xfex\0", 4)), refuses("UTF-16"));
  EXPECT_THAT(loading(""), refuses("has no rows"));
  EXPECT_THAT(loading("a"), refuses("has no rows"));
}

TEST_F(Text, HoldsOutTheLastTokens) {
  request.valid_fraction = 0.45;
  request.files.files = {folder.write("a", "abab"), folder.write("b", "cazazb")};
  const Dataset training(build());
  EXPECT_THAT(training.schema().vocabulary, ElementsAre("a", "b", "c"));
  EXPECT_THAT(spell(training, true), ElementsAre("bab", "a"));
  const Dataset valid = held_out_after(training);
  EXPECT_THAT(spell(valid), ElementsAre("?a?"));
  EXPECT_THAT(spell(valid, true), ElementsAre("a?b"));
  request.held_out = false;
  EXPECT_EQ(Dataset(build()).fingerprint(), training.fingerprint());

  request.valid_fraction = 0.29;
  EXPECT_EQ(read_all(load(std::string(100, 'a'))).targets.size(), 70);
  for (const double fraction : {0.05, 0.1, 0.9, 1.0, -0.1}) {
    request.valid_fraction = fraction;
    EXPECT_THAT(loading("0123456789"), refuses("data.valid_fraction"));
  }
}

TEST_F(Text, SettingsArePartOfTheCacheKey) {
  request.files.files = {folder.write("in", "a b a c a b d e")};
  EXPECT_EQ(Dataset(build()).rows(), 5);
  options.tokens = TokenUnit::kWords;
  EXPECT_EQ(Dataset(build()).rows(), 3);
  options.window = 1;
  EXPECT_EQ(Dataset(build()).rows(), 7);
  options.vocabulary = 1;
  EXPECT_EQ(Dataset(build()).schema().classes, 2);
  request.valid_fraction = 0.5;
  use_schema_of(Dataset(build()));
  EXPECT_THAT(spell(Dataset(build())), ElementsAre("a", "?", "a"));
  schema.vocabulary = {"b"};
  EXPECT_THAT(spell(Dataset(build())), ElementsAre("?", "b", "?"));
}

TEST_F(Text, RefusesSettingsThatDoNotFit) {
  use_schema_of(load("abc"));
  options.label = size_t{1};
  EXPECT_THAT(loading("abc"), refuses("data.label", "must be 0"));
  options.label = "0";
  EXPECT_THAT(loading("1\tabc"), refuses("data.label", "without labels"));
  options.window = 0;
  EXPECT_THAT(loading("abc"), refuses("data.window"));
  options.format = DataFormat::kCsv;
  EXPECT_THAT(loading("a,b\n1,2"), refuses("data.format"));
  request.schema = nullptr;
  request.valid_fraction = 0.5;
  EXPECT_THAT(loading("a,b\n1,2"), refuses("data.valid_fraction"));
}

TEST_F(Text, ProgressSpansAllPassesAndCanCancel) {
  const std::string text(1'000'001, 'a');
  options.window = 64;
  request.valid_fraction = 0.1;
  std::vector<uint64_t> seen;
  request.progress = [&](uint64_t done, uint64_t) { seen.push_back(done); };
  load(text);
  ASSERT_GT(seen.size(), 6);
  EXPECT_LT(seen[seen.size() - 3], text.size());
  EXPECT_EQ(seen.back(), text.size());
  request.progress = [](uint64_t, uint64_t) { throw std::logic_error("cancelled"); };
  EXPECT_THROW(load(text), std::logic_error);
  EXPECT_TRUE(is_empty(request.folder));
}

TEST_F(LabelledText, SequencesHaveTheirOwnLengths) {
  const Dataset data = load("2\ta\tb \r\n\n \t\n 0 \t\n1\tb");
  EXPECT_THAT(spell(data), ElementsAre("a\tb ", "", "b"));
  EXPECT_THAT(to_vector(read_all(data).labels), ElementsAre(2, 0, 1));
  EXPECT_THAT(to_vector(read_all(data).targets), IsEmpty());
  EXPECT_EQ(data.schema(),
            (Schema{.sparse_names = {"text"}, .classes = 3, .vocabulary = {"b", "\t", " ", "a"}}));
  use_schema_of(data);
  EXPECT_THAT(loading("3\ta"), refuses("in:1:", "not a class"));
  request.labels = false;
  EXPECT_THAT(spell(load("ab c\nx\tba\n")), ElementsAre("ab ?", "?\tba"));
}

TEST_F(LabelledText, TakesADelimiterAndPositiveLabels) {
  options.label_kind = LabelKind::kBinary;
  options.positive = {"spam"};
  options.delimiter = ',';
  EXPECT_THAT(spell(load("spam,a,b\nham,c\n")), ElementsAre("a,b", "c"));
  options.delimiter = ' ';
  const Dataset data = load("ham  a b\n spam\tc\n");
  EXPECT_THAT(spell(data), ElementsAre("a b", "c"));
  EXPECT_THAT(to_vector(read_all(data).labels), ElementsAre(0, 1));
  EXPECT_THAT(loading("spam a\n\"spam\" \"b\"\n"), refuses("in:2:", "quoted"));
  request.valid_fraction = 0.5;
  EXPECT_THAT(loading("ham a\nspam b\n"), refuses("data.positive", "\"ham\""));
}

TEST_F(LabelledText, OnlyTheTrainingPartNeedsAToken) {
  EXPECT_THAT(loading("0\t\n1\t\n"), refuses("data.train", "no tokens"));
  request.valid_fraction = 0.5;
  EXPECT_THAT(loading("0\t\n0\ta\n"), refuses("data.train", "no tokens"));
  EXPECT_THAT(spell(held_out_after(load("0\ta\n0\t\n"))), ElementsAre(""));
}

TEST_F(LabelledText, NamesTheFirstBadLine) {
  EXPECT_THAT(loading("1\ta\nx\tb\n1\t\xff\n"), refuses("in:2:", "\"x\""));
  EXPECT_THAT(loading("1\ta\n1\t\xff\nx\tb\n"), refuses("in:2:", "UTF-8"));
  EXPECT_THAT(loading("1\ta\n1 b\n"), refuses("in:2:", "data.delimiter"));
  EXPECT_THAT(loading("\tb\n"), refuses("in:1:", "missing"));
}

TEST_F(LabelledText, HoldsOutTheLastRowsWithAnyThreadCount) {
  options.tokens = TokenUnit::kWords;
  options.vocabulary = 3;
  request.valid_fraction = 0.25;
  std::string text;
  for (int i = 0; i < 100'000; ++i) {
    text += fmt::format("{}\t{} w{}\n", i, i < 75'000 ? "early" : "late", i);
  }
  const Dataset training = load(text, 1);
  EXPECT_EQ(training.rows(), 75'000);
  EXPECT_EQ(training.schema().classes, 75'000);
  EXPECT_THAT(training.schema().vocabulary, ElementsAre("early", "w0", "w1"));
  EXPECT_EQ(load(text, 5).fingerprint(), training.fingerprint());

  options.label_kind = LabelKind::kNumber;
  const Dataset valid = held_out_after(training);
  EXPECT_EQ(spell(valid), std::vector<std::string>(25'000, "? ?"));
  EXPECT_EQ(read_all(valid).labels[0], 75'000);
  EXPECT_THAT(loading("1\ta\n2\tb\n3\tc\n"), refuses("data.valid_fraction", "3 rows"));
}

TEST(TokenCounts, RefusesTooManyOrTooLongWords) {
  TokenCounts counts(2, 100);
  for (const char* word : {"a", "bb", "bb", "a"}) counts.add(word, "in");
  EXPECT_THAT([&] { counts.add("c", "in"); }, refuses("in:", "2 different words"));
  TokenCounts bytes(100, 4);
  bytes.add("four", "in");
  EXPECT_THAT([&] { bytes.add("c", "in"); }, refuses("4 bytes"));
}

TEST(SchemaText, KeepsTheVocabulary) {
  const Schema schema{.sparse_names = {"text"},
                      .classes = 4,
                      .vocabulary = {"\n", "é", {'\0'}},
                      .next_token = true};
  EXPECT_EQ(schema_from_text(schema_to_text(schema)), schema);
  Json json = schema;
  json.erase("vocabulary");
  EXPECT_THAT([&] { schema_from_text(json.dump()); }, refuses("damaged"));
}

}  // namespace
}  // namespace oarlock
