"""The main paths in a second engine."""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait


@pytest.fixture
def firefox():
    # Both paths are given, as Selenium would otherwise download what is missing.
    program, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (program and driver):
        pytest.skip("this needs Firefox and geckodriver on the PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)  # Firefox's own services must not reach the network
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.set_window_size(1280, 900)
        yield browser


def test_the_main_paths_work_in_firefox(firefox, api, sample):
    def wait_until(script, *arguments):
        return WebDriverWait(firefox, 30, 0.05).until(lambda _: firefox.execute_script(script, *arguments), script)

    def wait_for_element(selector):
        return wait_until("return document.querySelector(arguments[0])", selector)

    def expect_texts(selector, texts):
        script = "[...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        wait_until(f"return JSON.stringify({script}) === JSON.stringify(arguments[1])", selector, texts)

    firefox.get(str(api.base_url))
    topics = sorted(sample.topics(), key=lambda topic: -topic.share)
    expect_texts("#results bdi", [topic.label for topic in topics])
    wait_for_element("#show-detail").click()
    assert wait_for_element(".multiples svg").size["height"] > 0
    wait_for_element("#results a").click()
    wait_for_element("#pane .title").click()
    assert wait_for_element("#article .selected").is_displayed()
    firefox.switch_to.active_element.send_keys(Keys.ESCAPE)
    wait_for_element("#article-dialog:not([open])")

    firefox.find_element(By.LINK_TEXT, "Word").click()
    wait_for_element("form:not([hidden]) #word-q").send_keys("jaguar", Keys.ENTER)
    neighbours = [row.word for row in sample.similar("jaguar", 20)]
    expect_texts("#results bdi", neighbours)
    wait_for_element("#grid").click()
    cell = int(wait_for_element("#pane:not([hidden]):has(h2) .intro").text.split()[1])
    expect_texts("#pane h2", [sample.grid().labels[cell]])

    firefox.find_element(By.LINK_TEXT, "Search").click()
    wait_for_element("#toggle-filter-sql").click()
    wait_for_element("#where").send_keys("title != 'Jaguar'", Keys.ENTER)
    expect_texts("#results .title", [hit.title for hit in sample.search("jaguar", where="title != 'Jaguar'")])
    firefox.back()
    firefox.back()
    expect_texts("#results bdi", neighbours)
    assert not firefox.find_elements(By.CSS_SELECTOR, ".error")
