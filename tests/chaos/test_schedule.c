/* Schedules: what is drawn from a seed, and the text as people save it. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cli/chaos/draw.h"
#include "support/case.h"
#include "support/explanation.h"

#define HEAD "# Verbatim schedule, version 1, seed 7"
#define ONE "link:after=10ms,for=1s,between=h1+*:down"
#define TWO "port:after=2s,for=20ms,host=h2:down"
#define END "# End of schedule"
#define WHOLE HEAD "\n" ONE "\n" TWO "\n" END "\n"
#define ALL_KINDS "partition,delay,loss,rate,port,unplug,power"

static struct vb_schedule schedule;
static struct vb_schedule_source source;

static bool read_text(const char *text)
{
    int fd = memfd_create("schedule", 0);
    char path[32];

    check_equal(write(fd, text, strlen(text)), strlen(text));
    snprintf(path, sizeof(path), "/dev/fd/%d", fd);

    bool is_good = vb_schedule_read(path, &schedule, &source);

    close(fd);
    return is_good;
}

/* For the caller to free. */
static char *text_of(const struct vb_schedule *some)
{
    char *text;
    size_t length;
    FILE *file = open_memstream(&text, &length);

    vb_schedule_print(some, "", file);
    fclose(file);
    return text;
}

static void expect_text(const char *expected)
{
    char *text = text_of(&schedule);

    note("the text being\n%s", text);
    check(strcmp(text, expected) == 0);
    free(text);
}

static const struct form {
    const char *name;
    const char *text;
} forms[] = {
    {"as written", WHOLE},
    {"from Notepad", "\xef\xbb\xbf" HEAD "\r\n" ONE "\r\n" TWO "\r\n" END},
    {"carriage returns", HEAD "\r" ONE "\r" TWO "\r" END "\r"},
    {"selected from the first mark on", HEAD "\n    " ONE "\n    " TWO "\n    " END},
    {"a line added without the indent", "    " HEAD "\n    " ONE "\n" TWO "\n    " END "\n"},
    {"blank lines and comments",
     "\n# Nightly\n" HEAD " # ok\n\n" ONE " \t# why\n#" TWO "\n" TWO ";\n\n" END " \n\n"},
    {"on one line", HEAD "\n" ONE "; " TWO "\n" END "\n"},
    {"other case and blanks",
     "# VERBATIM SCHEDULE, VERSION  1 ,SEED\t7\n" ONE "\n" TWO "\n# end of schedule\n"},
    {"all of stderr", "verbatim: 2 faults.\n" WHOLE "verbatim: fault " ONE " strikes.\nport: 7\n"},
    {"in Markdown", "It fails:\n```\n" WHOLE "```\n"},
    {"quoted in mail", "> " HEAD "\n> " ONE "\n>\n> " TWO "\n> " END "\n"},
    {"with time stamps",
     "12:00:09.99Z   " HEAD "\n12:00:10.00Z   " ONE "\n" TWO "\n12:00:10.01Z   " END "\n"},
    {"with no-break spaces",
     "\u00a0\u00a0" HEAD "\n\u00a0\u00a0" ONE "\n\u00a0\u00a0" TWO "\n\u00a0\u00a0" END "\n"},
    {"the last of two", "# Verbatim schedule, version 1, seed 3\n" TWO "\n" END "\n" WHOLE},
};

static void every_form_reads_as_the_same_schedule(void)
{
    const struct form *form = case_row();

    check(read_text(form->text));
    check(source.has_seed);
    expect_text(WHOLE);
    expect_silence();
}

static void the_seed_and_the_two_lines_may_be_left_out(void)
{
    check(read_text(ONE "\n" TWO "\n"));
    check(!source.has_seed && schedule.faults.count == 2);
    check(read_text("# Verbatim schedule, version 1\n" ONE "\n" END));
    check(!source.has_seed && schedule.faults.count == 1);
    check(read_text("# Verbatim schedule, version 1, seed 18446744073709551615\n" ONE "\n" END));
    check(schedule.seed == UINT64_MAX);
}

#define WITH_HEAD(rest) "# Verbatim schedule, version" rest "\n" ONE "\n" END

static const struct mistake {
    const char *name;
    const char *text;
    const char *facts[2];
} mistakes[] = {
    {"empty", "", {"has no faults"}},
    {"no faults", HEAD "\n" END, {"has no faults"}},
    {"no end", HEAD "\n" ONE "\n", {"cut short"}},
    {"no beginning", TWO "\n" END "\n", {"line 2", "first lines are missing"}},
    {"two beginnings", HEAD "\n" ONE "\n" WHOLE, {"line 3", "the one before it"}},
    {"a later version", WITH_HEAD(" 2, shape 9"), {"line 1", "version 2"}},
    {"no version", WITH_HEAD(", seed 7"), {"line 1", HEAD}},
    {"a seed with a comma", WITH_HEAD(" 1, seed 1,234"), {"line 1", HEAD}},
    {"a negative seed", WITH_HEAD(" 1, seed -7"), {"line 1", HEAD}},
    {"too large a seed", WITH_HEAD(" 1, seed 18446744073709551616"), {"line 1", HEAD}},
    {"a slip", HEAD "\n" ONE "\nlink:now:dwon\n" END, {"line 3", "the nearest is down"}},
    {"a wrapped line", HEAD "\nlink:after=10ms,for=1s,\nto=h1:down\n" END, {"line 2"}},
    {"a fault after the end", WHOLE "port:now:down\n", {"line 5", "outside the schedule"}},
    {"a slip after the end", WHOLE "link:after=1s:dwon\n", {"line 5", "outside the schedule"}},
    {"a fault before it", ONE " # mine\n" WHOLE, {"line 1", "outside the schedule"}},
};

static void a_mistake_gets_one_line(void)
{
    const struct mistake *mistake = case_row();

    check(!read_text(mistake->text));
    check_equal(count_explanations(mistake->facts[0], mistake->facts[1]), 1);
    check_equal(count_explanations(""), 1);
}

static void draw(uint64_t seed, struct vb_chaos_terms terms, const char *kinds)
{
    terms.kinds = vb_chaos_kinds_parse(kinds ?: "", &terms.shape);
    schedule = (struct vb_schedule){seed};
    check(terms.kinds && vb_chaos_draw(&schedule, &terms));
    check_equal(schedule.faults.count, terms.count);
}

/* Users keep seeds in their tests. */
static void a_seed_gives_the_same_faults_on_every_machine(void)
{
    draw(7, (struct vb_chaos_terms){{3, 2, 2, "vbt"}, 6, VB_CHAOS_USUAL_TIME}, ALL_KINDS);
    expect_text(HEAD "\n"
                     "link:after=1250ms,for=2648ms,between=h2+h3:delay=20ms\n"
                     "link:after=2894ms,for=3166ms,between=h2+h3:delay=20ms\n"
                     "link:after=4173ms,for=832ms,from=h2,to=h3:loss=5%\n"
                     "link:after=4847ms,for=320ms,from=h3,to=h2:loss=1%\n"
                     "link:after=6040ms,for=1976ms,from=h3/vbt0,to=h1:delay=20ms\n"
                     "link:after=9152ms,for=780ms,between=h1+h2:down\n" END "\n");
}

static const struct setting {
    const char *name;
    struct vb_chaos_terms terms;
    const char *kinds;
} settings[] = {
    {"no cluster", {{0, 1, 1, "vbt"}, 12, VB_CHAOS_LEAST_TIME}},
    {"several devices", {{0, 3, 2, "mlx5_"}, 12, VB_CHAOS_USUAL_TIME}},
    {"devices named like hosts", {{0, 2, 1, "h"}, 12, VB_SECOND}},
    {"a digit before the index", {{2, 2, 1, "rdma2"}, 12, VB_SECOND}},
    {"one host", {{1, 1, 1, "vbt"}, 1, VB_SECOND}},
    {"two hosts", {{2, 1, 1, "vbt"}, 12, VB_SECOND}, ALL_KINDS},
    {"the most of everything",
     {{250, 16, 2, "a234567890123456789_"}, VB_FAULTS_MAX, 86400 * VB_SECOND},
     ALL_KINDS},
};

static void check_drawn(const struct vb_chaos_terms *terms)
{
    const struct vb_spec *first = schedule.faults.items;

    for (const struct vb_spec *fault = first; fault < first + terms->count; fault++) {
        note("%s", fault->text);
        check(vb_spec_check_place(fault, &terms->shape));
        check(fault->when.after >= (fault == first ? terms->span / 10 : fault[-1].when.after));
        check(fault->when.lasting && fault->when.after + fault->when.lasting <= terms->span);
        check(!fault->links.from.host || fault->links.from.host != fault->links.to.host);
    }
}

static void what_is_drawn_fits_ends_in_time_and_reads_back(void)
{
    const struct setting *setting = case_row();

    for (uint64_t seed = 0; seed < 20; seed++) {
        draw(seed, setting->terms, setting->kinds);
        check_drawn(&setting->terms);

        char *text = text_of(&schedule);

        check(read_text(text));
        expect_text(text);
        free(text);
    }
}

static unsigned count_drawn(const char *part)
{
    unsigned count = 0;

    for (unsigned i = 0; i < schedule.faults.count; i++)
        count += strstr(schedule.faults.items[i].text, part) != NULL;
    return count;
}

static void only_the_kinds_asked_for_are_drawn(void)
{
    static const char *const signs[][2] = {
        {"partition", "link:"}, {"delay", ":delay="},     {"loss", ":loss="}, {"rate", ":rate="},
        {"port", "port:"},      {"unplug", ":unplugged"}, {"power", ":off"},
    };
    const struct vb_chaos_terms terms = {{3, 1, 1, "vbt"}, VB_FAULTS_MAX, VB_SECOND};

    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        note("%s", signs[i][0]);
        draw(1, terms, signs[i][0]);
        check_equal(count_drawn(signs[i][1]), VB_FAULTS_MAX);
        draw(1, terms, NULL);
        check_equal(count_drawn(signs[i][1]) > 0, strcmp(signs[i][0], "power") != 0);
    }
    draw(1, terms, " Delay, LOSS,");
    check(count_drawn(":loss=") > 0 && count_drawn(":delay=") > 0);
    check_equal(count_drawn(":loss=") + count_drawn(":delay="), VB_FAULTS_MAX);
}

static void asking_for_more_faults_keeps_the_others(void)
{
    struct vb_chaos_terms terms = {{3, 1, 1, "vbt"}, 5, VB_CHAOS_USUAL_TIME};
    static struct vb_schedule few;

    draw(1, terms, NULL);
    few = schedule;
    terms.count = 20;
    draw(1, terms, NULL);
    for (unsigned i = 0; i < few.faults.count; i++)
        check_equal(count_drawn(few.faults.items[i].text), 1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(every_form_reads_as_the_same_schedule, forms),
        CASE(the_seed_and_the_two_lines_may_be_left_out),
        CASE_FOR_EACH(a_mistake_gets_one_line, mistakes),
        CASE(a_seed_gives_the_same_faults_on_every_machine),
        CASE_FOR_EACH(what_is_drawn_fits_ends_in_time_and_reads_back, settings),
        CASE(only_the_kinds_asked_for_are_drawn),
        CASE(asking_for_more_faults_keeps_the_others),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
